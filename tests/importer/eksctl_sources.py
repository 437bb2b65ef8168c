"""eksctl configs to import."""

from tests.support.terraform_sources import SUBNETS

CONFIG = f"""\
apiVersion: eksctl.io/v1alpha5
kind: ClusterConfig
metadata: {{name: shop, region: eu-west-1, version: 1.30, tags: {{team: a}}}}
vpc:
  id: vpc-0123456789abcdef0
  subnets:
    private:
      one: {{id: {SUBNETS[0]}}}
      two: {{id: {SUBNETS[1]}}}
iamIdentityMappings:
  - {{account: 012345678901}}
  - {{arn: "arn:aws:iam::111122223333:role/ops", username: ops, groups: ["system:masters"]}}
managedNodeGroups:
  - &base
    name: core
    instanceType: m6i.large
    desiredCapacity: 3
    privateNetworking: yes
    labels: {{site: dublin}}
    taints:
      - {{key: CriticalAddonsOnly, value: true, effect: NoSchedule}}
  - <<: *base
    name: apps
    instanceTypes: [c6i.large, c5.large]
    spot: true
    minSize: 1
    maxSize: 8
    taints: []
    subnets: [two]
    ebsOptimized: true
nodeGroups:
  - name: batch
    privateNetworking: true
    minSize: 0
    maxSize: 4
    labels: {{site: dublin}}
    instancesDistribution:
      instanceTypes: [m5.large, m5a.large]
      onDemandPercentageAboveBaseCapacity: 20
    taints:
      batch: "yes:NoSchedule"
      bare: NoExecute
    preBootstrapCommands: [echo one, echo two]
    overrideBootstrapCommand: |
      /etc/eks/bootstrap.sh shop --kubelet-extra-args \\
        "--node-labels=${{NODE_LABELS}},tier=batch --register-with-taints=more=1:NoSchedule"
fargateProfiles:
  - name: jobs
    selectors: [{{namespace: jobs, labels: {{run: serverless}}}}]
karpenter: {{version: 1.0.0}}
"""
HEAD = "apiVersion: eksctl.io/v1alpha5\nkind: ClusterConfig\nmetadata: {name: a, region: us-east-1}\n"
