"""More cases, in the form of cases.py: EKS clusters that would come up broken, and the limits of sizes."""

KEY = "arn:aws:kms:us-east-1:111122223333:key/1"
FAR_KEY = KEY.replace("us-east-1", "eu-west-1")
ONE_POOL = "pools: null, new.size: m6i.large"
FROM_ZERO = "new.autoscale: {min: 0, max: 3}"
ALL_OF_KUBE_SYSTEM = "aws.fargate.a.selectors: [{namespace: kube-system}]"
ONLY_COREDNS = "aws.fargate.a.selectors: [{namespace: 'kube-*', labels: {'k8s-???': 'kube-*'}}]"
VPC = "aws.network: {vpcId: vpc-1, privateSubnetIds: [subnet-1, subnet-2]}"
NO_HOME = "unschedulable-addon pools"
FLAG = "kubelet-flag app.aws.kubeletArgs"
OLD = "?old-version version"

SYSTEM_PODS = [
    (f"{ONE_POOL}, {FROM_ZERO}", NO_HOME),
    (f"{ONE_POOL}, {FROM_ZERO}, new.count: 1", ""),
    (f"{ONE_POOL}, {FROM_ZERO}, existing: true", ""),
    (f"{ONE_POOL}, new.count: many", "bad-type new.count"),
    (f"{ONE_POOL}, new.taints: ['a:NoSchedule']", f"{NO_HOME}; ?all-tainted pools"),
    (
        f"{ONE_POOL}, new.aws.kubeletArgs: '--register-with-taints=a:NoExecute'",
        f"{NO_HOME}; ?all-tainted pools",
    ),
    (f"{ONE_POOL}, new.taints: ['a:PreferNoSchedule']", ""),
    (f"{ONE_POOL}, new.taints: ['CriticalAddonsOnly:NoSchedule']", "?all-tainted pools"),
    ("sys.count: 0, app.os: windows", f"{NO_HOME}; ?system-count sys.count; ?zero-count sys.count"),
    ("pools: null, aws.fargate.a.selectors: [{namespace: web}]", NO_HOME),
    ("pools: null, aws.fargate.a.selectors: [{namespace: kube-system, labels: {a: b}}]", NO_HOME),
    (f"{ONE_POOL}, new.os: windows, aws.fargate.a.selectors: [{{namespace: web}}]", "no-linux-pool pools"),
    (f"pools: null, {ONLY_COREDNS}", ""),
    (f"pools: null, {ALL_OF_KUBE_SYSTEM}, addons.metricsServer: true", ""),
    (f"pools: null, {ONLY_COREDNS}, addons.metricsServer: true", "?unschedulable-addon addons.metricsServer"),
    (f"{ONE_POOL}, {FROM_ZERO}, {ONLY_COREDNS}", NO_HOME),
    (f"app.autoscale: {{min: 1, max: 2}}, {ALL_OF_KUBE_SYSTEM}", "fargate aws.fargate"),
    (f"app.autoscale: {{min: 1, max: 2}}, {ALL_OF_KUBE_SYSTEM}, existing: true", ""),
    (f"app.autoscale: {{min: 1, max: 2}}, {ONLY_COREDNS}", ""),
    (f"addons.clusterAutoscaler: true, {ALL_OF_KUBE_SYSTEM}", "?fargate aws.fargate"),
    ("pools: null, new.size: t3.micro", ""),
    ("pools: null, new.size: t3.micro, new.autoscale: {min: 2, max: 3}", f"?{NO_HOME}"),
    (f"region: us-gov-west-1, {ONLY_COREDNS}", "?fargate aws.fargate.a"),
]

KUBELET = [
    *(
        (f"app.aws.kubeletArgs: '{flags}'", expected)
        for flags, expected in [
            ("-v 2 --max_pods 20 --fail-swap-on --sync-frequency=1m30s --kube-reserved=cpu=1,pid=9", ""),
            ("--container-runtime containerd", FLAG),
            ("--use-max-pods false", FLAG),
            ("--pod-infra-container-image=pause", FLAG),
            ("--fail-swap-on false", FLAG),
            ("--max-pods", FLAG),
            ("--max-pod=9", f"?{FLAG}"),
            ("--eviction-hard=memory.available=1Gi", FLAG),
            ("--eviction-hard=memory<1Gi", FLAG),
            ("--kube-reserved=disk=1Gi", FLAG),
            ("--cpu-manager-policy=Static", FLAG),
            ("--cloud-provider=aws", FLAG),
            ("--image-gc-high-threshold=70", f"?{FLAG}"),
            ("--image-gc-high-threshold=70 --image-gc-low-threshold=70", FLAG),
            ("--image-gc-high-threshold=70 --image-gc-low-threshold=60", ""),
            ("--eviction-soft=memory.available<1Gi", f"?{FLAG}"),
            ("--eviction-soft=memory.available<1Gi --eviction-soft-grace-period=memory.available=1m", ""),
            ("--max-pods=30", "?max-pods app.aws.kubeletArgs"),
        ]
    ),
    ("version: '1.33', app.aws.kubeletArgs: --max-pod=9", f"{OLD}; {FLAG}"),
    ("version: '1.33', app.aws.kubeletArgs: --cloud-config=a", f"{OLD}; ?{FLAG}"),
    ("app.aws: {amiId: ami-1, kubeletArgs: --pod-infra-container-image=pause}", f"?{FLAG}"),
    ("app.aws: {amiId: ami-1, kubeletArgs: --network-plugin=cni}", FLAG),
    (
        "version: '1.32', app.os: al2, "
        "app.aws: {selfManaged: true, bootstrapArgs: --container-runtime dockerd}",
        f"{OLD}; bad-arguments app.aws.bootstrapArgs",
    ),
    *(
        (f"app.os: bottlerocket, app.aws.bottlerocket: {settings}", expected)
        for settings, expected in [
            ("{kernel: {sysctl: {vm.max_map_count: '1'}}, kubernetes: {max-pods: 29}}", ""),
            ("{kubernetes: {max-pods: 30}}", "?max-pods app.aws.bottlerocket.kubernetes.max-pods"),
            ("{kubernetes: {maxPods: 9}}", "unknown-key app.aws.bottlerocket.kubernetes.maxPods"),
            ("{kubernets: {a: 1}}", "?unknown-key app.aws.bottlerocket.kubernets"),
        ]
    ),
]

SIZES = [
    ("app.size: a1.large", "image app.size"),
    ("app.size: [c6g.large, a1.large]", "?image app.size"),
    ("app.size: a1.large, app.os: bottlerocket", ""),
    ("app.size: hpc6a.48xlarge, app.spot: true", "bad-size app.size"),
    *(
        (f"new.taints: ['gpu:NoSchedule'], new.size: {size}", expected)
        for size, expected in [
            ("p2.xlarge", "?image new.size"),
            ("g7.2xlarge", "?image new.size"),
            ("g7e.2xlarge", ""),
            ("g4ad.xlarge", "?image new.size"),
            ("g4ad.xlarge, new.aws.amiId: ami-1", ""),
            ("g5.xlarge, new.os: windows", "?image new.size"),
            ("inf2.xlarge", ""),
        ]
    ),
    ("app.maxPods: 2", "?max-pods app.maxPods"),
    ("app.maxPods: 29, app.os: windows, app.aws.selfManaged: true", "?max-pods app.maxPods"),
    ("app.aws.capacityReservationId: cr-1", "?reservation app.aws.capacityReservationId"),
    ("app.aws.capacityReservationId: cr-1, app.zones: [us-east-1a]", ""),
    ("app.zones: [us-east-1-wl1-bos-wlz-1], app.aws.selfManaged: true", "bad-zone app.zones[0]"),
    ("app.zones: [us-east-1-bos-1a]", "bad-zone app.zones[0]"),
    (f"app.zones: [us-east-1-wl1-bos-wlz-1], {VPC}", "bad-zone app.zones[0]"),
    (f"app.zones: [us-east-1-wl1-bos-wlz-1], app.aws.selfManaged: true, {VPC}", ""),
    ("app.aws.clusterSecurityGroup: false", "network app.aws.clusterSecurityGroup"),
    ("app.aws: {clusterSecurityGroup: false, securityGroups: [sg-1, sg-2, sg-3, sg-4, sg-5]}", ""),
    ("app.aws.securityGroups: [sg-1, sg-2, sg-3, sg-4]", ""),
    ("app.aws.securityGroups: [sg-1, sg-2, sg-3, sg-4, sg-5]", "?too-many app.aws.securityGroups"),
    (
        f"app.aws.iamPolicies: {[f'arn:aws:iam::aws:policy/p{index}' for index in range(8)]}",
        "?too-many app.aws.iamPolicies",
    ),
]

DISKS_AND_KEYS = [
    ("app.diskGb: 19", "small-disk app.diskGb"),
    ("app.diskGb: 19, app.os: bottlerocket", "?small-disk app.diskGb"),
    ("app.diskGb: 19, app.aws.amiId: ami-1", ""),
    ("app.diskGb: 20000, app.aws.disk.type: gp2", "out-of-range app.diskGb"),
    ("app.os: bottlerocket, app.aws.disk.type: st1", "disk app.aws.disk.type"),
    ("app.os: bottlerocket, app.aws.disk.type: st1, app.diskGb: 125", ""),
    ("app.aws.disk.iops: 10000", ""),
    ("app.aws.disk.iops: 10001", "disk app.aws.disk.iops"),
    ("app.aws.disk: {type: io1, iops: 3000}", "disk app.aws.disk.iops"),
    ("app.aws.disk: {type: io1, iops: 3000}, app.diskGb: 60", ""),
    ("app.aws.volumes: [{device: /dev/xvdf, sizeGb: 1, iops: 3000}]", ""),
    (
        "app.aws.volumes: [{device: /dev/xvdf, sizeGb: 4, type: io2, iops: 4001}]",
        "disk app.aws.volumes[0].iops",
    ),
    (f"aws.secretsKmsKeyArn: '{KEY}', app.aws.disk.kmsKeyId: alias/disks", ""),
    (f"aws.secretsKmsKeyArn: '{KEY.replace('key/', 'alias/')}'", "bad-id aws.secretsKmsKeyArn"),
    (f"aws.secretsKmsKeyArn: '{FAR_KEY}'", "bad-id aws.secretsKmsKeyArn"),
    (f"app.aws.disk.kmsKeyId: '{FAR_KEY}'", "bad-id app.aws.disk.kmsKeyId"),
    ("aws.endpoint.publicCidrs: [10.0.0.0/8]", "bad-cidr aws.endpoint.publicCidrs[0]"),
]

ROLE, POLICY = "'arn:aws:iam::111122223333:role/a'", "'arn:aws:iam::aws:policy/a'"
POD = f"{{namespace: a, serviceAccount: b, roleArn: {ROLE}}}"
STORAGE, PREFIXES = "addons.blockStorage: true", "aws.prefixDelegation: true"
EFA = "app.aws.efa: true, app.size: c6in.32xlarge, app.zones: [us-east-1a]"

ADDONS = [
    (f"{STORAGE}, aws.addons.aws-ebs-csi-driver.iamPolicies: [{POLICY}]", ""),
    (f"{STORAGE}, existing: true", "no-effect addons.blockStorage"),
    (f"{STORAGE}, pools: null, {ONLY_COREDNS}", "unschedulable-addon addons.blockStorage"),
    (f"{STORAGE}, {ALL_OF_KUBE_SYSTEM}", "fargate addons.blockStorage"),
    (
        f"{STORAGE}, aws.addons.aws-ebs-csi-driver.values.defaultStorageClass.enabled: true",
        "duplicate aws.addons.aws-ebs-csi-driver.values.defaultStorageClass",
    ),
    ("aws.addons.aws-ebs-csi-driver: {}", "?no-role aws.addons.aws-ebs-csi-driver"),
    ("aws.addons: {adot: {}, cordns: {}}", "?unknown-addon aws.addons.cordns"),
    ("aws.addons.adot: null", "bad-type aws.addons.adot"),
    ("aws.addons.Two Words: {}", "bad-name aws.addons.Two Words"),
    ("aws.addons.adot: {}, existing: true", "no-effect aws.addons"),
    ("aws.addons.coredns.version: latest", "bad-version aws.addons.coredns.version"),
    (
        "aws.addons.coredns.version: v1.1.1-eksbuild.1, aws.addonVersions.coredns: v1.1.1-eksbuild.1",
        "duplicate aws.addons.coredns.version",
    ),
    ("aws.addons.metrics-server: {}, addons.metricsServer: true", "duplicate aws.addons.metrics-server"),
    (f"aws.addons.adot.roleArn: {ROLE}", "missing-key aws.addons.adot.serviceAccount"),
    ("aws.addons.adot.serviceAccount: a", "no-effect aws.addons.adot.serviceAccount"),
    (
        "aws.addons.vpc-cni.values.env.WARM_IP_TARGET: 5",
        "bad-type aws.addons.vpc-cni.values.env.WARM_IP_TARGET",
    ),
    (
        "aws.addons.vpc-cni.values.env.ENABLE_PREFIX_DELEGATION: 'true'",
        "conflict aws.addons.vpc-cni.values.env.ENABLE_PREFIX_DELEGATION",
    ),
    (f"aws.podIdentities: {{a: {POD}, b: {POD}}}", "duplicate aws.podIdentities.b.serviceAccount"),
    ("aws.podIdentities.a: {namespace: a, serviceAccount: b}", "missing-key aws.podIdentities.a"),
    (
        f"aws.podIdentities.a: {POD}, aws.podIdentities.a.iamPolicies: [{POLICY}]",
        "no-effect aws.podIdentities.a.iamPolicies",
    ),
    (
        f"aws.podIdentities.a: {POD}, aws.podIdentities.a.namespace: A_",
        "bad-name aws.podIdentities.a.namespace",
    ),
    (
        f"aws.podIdentities.a: {POD}, aws.fargate.f.selectors: [{{namespace: a}}]",
        "fargate aws.podIdentities.a.namespace",
    ),
    (
        f"{STORAGE}, aws.podIdentities.a: {POD}, aws.podIdentities.a.namespace: kube-system, "
        "aws.podIdentities.a.serviceAccount: ebs-csi-controller-sa",
        "duplicate aws.podIdentities.a.serviceAccount",
    ),
    ("autoscaler.expander: random", "no-effect autoscaler"),
    ("autoscaler.expander: LeastWaste, app.autoscale: {min: 1, max: 2}", ""),
]

PRODUCTION = [
    ("aws.logs: [audit], aws.logRetentionDays: 10", "out-of-range aws.logRetentionDays"),
    ("aws.logRetentionDays: 30", "no-effect aws.logRetentionDays"),
    (f"aws.permissionsBoundaryArn: {ROLE}", "bad-id aws.permissionsBoundaryArn"),
    (f"aws.permissionsBoundaryArn: {POLICY}, existing: true", ""),
    ("aws.supportType: STANDARD, version: '1.31'", f"?support-type aws.supportType; {OLD}"),
    ("aws.endpoint: {private: false, privateCidrs: [10.8.0.0/16]}", "no-effect aws.endpoint.privateCidrs"),
    ("aws.endpoint.privateCidrs: [10.8.0.1/16]", "bad-cidr aws.endpoint.privateCidrs[0]"),
    (f"aws.access.roles: [{{arn: {ROLE}, namespaces: [a]}}]", "no-effect aws.access.roles[0].namespaces"),
    (
        f"aws.access.roles: [{{arn: {ROLE}, namespaces: [a], groups: ['system:masters']}}]",
        "access aws.access.roles[0].namespaces",
    ),
    ("aws.securityGroups.a.ingress: [{port: 1, sourceSecurityGroups: [a, sg-1]}]", ""),
    (
        "aws.securityGroups.a.ingress: [{port: 1, sourceSecurityGroups: [b]}]",
        "bad-id aws.securityGroups.a.ingress[0].sourceSecurityGroups[0]",
    ),
    (f"{PREFIXES}, app.maxPods: 250", ""),
    (f"{PREFIXES}, app.size: t3.micro, app.maxPods: 35", "?max-pods app.maxPods"),
    (f"{PREFIXES}, app.size: m4.large", "?max-pods app.size"),
    (f"{PREFIXES}, app.os: windows, app.aws.selfManaged: true, app.maxPods: 110", "?max-pods app.maxPods"),
    (f"app.aws: {{nodeRoleArn: {ROLE}, iamPolicies: [{POLICY}]}}", "no-effect app.aws.iamPolicies"),
    (f"defaults.aws.nodeRoleArn: {ROLE}, app.os: windows", "access defaults.aws.nodeRoleArn"),
    (f"app.aws.nodeRoleArn: {ROLE}, aws.access.roles: [{{arn: {ROLE}}}]", "access app.aws.nodeRoleArn"),
    ("app.aws.kubelet.imageGcHighThreshold: 70", "out-of-range app.aws.kubelet.imageGcHighThreshold"),
    ("app.aws.kubelet.imageGcHighThreshold: 70, app.aws.kubeletArgs: --image-gc-low-threshold=60", ""),
    ("app.aws.kubelet.containerLogMaxFiles: 1", "out-of-range app.aws.kubelet.containerLogMaxFiles"),
    (
        "app.aws.kubelet.allowedUnsafeSysctls: [net.*, vm.swappiness]",
        "kubelet-flag app.aws.kubelet.allowedUnsafeSysctls[1]",
    ),
    (
        "app.aws: {kubelet: {podMaxPids: 9}, kubeletArgs: --pod-max-pids=8}",
        "duplicate app.aws.kubelet.podMaxPids",
    ),
    ("app.aws.kubelet.podMaxPids: 9, app.os: windows", "user-data-unsupported app.aws.kubelet"),
    (EFA, ""),
    (f"{EFA}, app.size: m6i.large", "efa app.aws.efa"),
    (f"{EFA}, app.zones: null", "efa app.aws.efa"),
    (f"{EFA}, app.aws.subnets: public", "efa app.aws.efa"),
]

ENV = "aws.addons.vpc-cni.values.env"
PRIVATE_ONLY = "aws.endpoint.public: false"

FIRST_RUN = [
    (f"{ENV}.MINIMUM_IP_TARGET: '26'", f"?max-pods {ENV}.MINIMUM_IP_TARGET"),
    (f"{ENV}.MINIMUM_IP_TARGET: '27'", ""),
    (f"{ENV}.MINIMUM_IP_TARGET: '10', defaults.maxPods: 12", ""),
    (f"{ENV}: {{MINIMUM_IP_TARGET: '10', WARM_IP_TARGET: '2'}}", ""),
    (f"{ENV}: {{MINIMUM_IP_TARGET: '10', WARM_IP_TARGET: '0'}}", f"?max-pods {ENV}.MINIMUM_IP_TARGET"),
    (f"{PREFIXES}, {ENV}.MINIMUM_IP_TARGET: '30'", f"?max-pods {ENV}.MINIMUM_IP_TARGET"),
    (f"{PREFIXES}, {ENV}.MINIMUM_IP_TARGET: '97'", ""),
    (f"{ENV}.MAX_ENI: '2'", f"?max-pods {ENV}.MAX_ENI"),
    (f"{PREFIXES}, {ENV}.MAX_ENI: '1'", ""),
    (f"{PREFIXES}, {ENV}.WARM_PREFIX_TARGET: '0'", f"conflict {ENV}.WARM_PREFIX_TARGET"),
    (f"{PREFIXES}, {ENV}: {{WARM_PREFIX_TARGET: '0', WARM_IP_TARGET: '5'}}", ""),
    (f"{ENV}.ENABLE_IPv6: 'true'", f"conflict {ENV}.ENABLE_IPv6"),
    (f"{ENV}.AWS_VPC_K8S_CNI_CUSTOM_NETWORK_CFG: 'true'", ""),
    (
        f"{ENV}.AWS_VPC_K8S_CNI_CUSTOM_NETWORK_CFG: 'true', app.aws.selfManaged: true",
        f"?max-pods {ENV}.AWS_VPC_K8S_CNI_CUSTOM_NETWORK_CFG",
    ),
    (f"{PRIVATE_ONLY}, {STORAGE}", "?locked-out aws.endpoint.public"),
    (f"{PRIVATE_ONLY}, {STORAGE}, {VPC}", ""),
    ("aws.endpoint.publicCidrs: [203.0.113.0/24]", "?locked-out aws.endpoint.publicCidrs[0]"),
    ("aws.endpoint.publicCidrs: [100.64.0.0/16]", "bad-cidr aws.endpoint.publicCidrs[0]"),
    ("aws.endpoint.publicCidrs: [127.0.0.1/32]", "bad-cidr aws.endpoint.publicCidrs[0]"),
    ("aws.endpoint.publicCidrs: [0.0.0.0/0, 1.2.3.4/32]", ""),
]

GPU = "new.taints: ['gpu:NoSchedule'], new.size"
AL2 = "version: '1.32', new.os: al2"
BLOCK = f"{GPU}: p5.48xlarge, new.zones: [us-east-1a], new.aws.capacityBlockId: cr-1"
WATCH = "aws.addons.amazon-cloudwatch-observability"
WATCHED = f"{WATCH}: {{serviceAccount: a, iamPolicies: [{POLICY}]}}"
ONLY_SYSTEM = f"{ONE_POOL}, new.taints: ['CriticalAddonsOnly:NoSchedule']"
ROCKET = "app.os: bottlerocket, app.aws.bottlerocket.kubernetes"
ELSEWHERE = "'arn:aws:iam::444455556666:policy/a'"

DRIVERS = [
    (f"{AL2}, {GPU}: g5g.xlarge", f"{OLD}; ?image new.size"),
    (f"{AL2}, {GPU}: g5g.xlarge, new.aws.amiId: ami-1", OLD),
    (f"{AL2}, {GPU}: g5.xlarge", OLD),
    (f"{AL2}, {GPU}: p6-b200.48xlarge", f"{OLD}; ?image new.size"),
    (f"{AL2}, {GPU}: g6f.large", f"{OLD}; ?image new.size"),
    (f"{AL2}, {GPU}: trn1.2xlarge", OLD),
    (f"{GPU}: g5g.xlarge", ""),
    (f"{GPU}: g5g.xlarge, new.os: bottlerocket", ""),
    (f"{GPU}: p2.xlarge, new.os: bottlerocket", "?image new.size"),
    (f"{GPU}: p3.2xlarge", ""),
    (f"{GPU}: inf2.xlarge, new.aws.amiType: BOTTLEROCKET_x86_64", ""),
    (f"{GPU}: inf2.xlarge, new.os: windows", "?image new.size"),
    (f"{GPU}: dl2q.24xlarge", "?image new.size"),
]

BETWEEN_SETTINGS = [
    ("app.count: 2, app.upgrade.maxUnavailable: 2", ""),
    ("app.count: 2, app.upgrade.maxUnavailable: 3", "out-of-range app.upgrade.maxUnavailable"),
    ("app.count: 2, app.upgrade.maxUnavailable: 90%", ""),
    *(
        (f"app.aws.kubeletArgs: '{flags}'", expected)
        for flags, expected in [
            ("--kube-reserved=memory=4Gi --system-reserved=memory=3Gi", ""),
            ("--kube-reserved=memory=4Gi --system-reserved=memory=4Gi", FLAG),
            ("--system-reserved=cpu=2", FLAG),
            ("--system-reserved=ephemeral-storage=20Gi", FLAG),
            ("--system-reserved=memory=1GB", FLAG),
            ("--eviction-hard=memory.available<8Gi", FLAG),
            ("--reserved-cpus=0", ""),
            ("--reserved-cpus=2", FLAG),
            ("--cpu-manager-policy=static --kube-reserved=memory=1Gi", FLAG),
            ("--cpu-manager-policy=static --kube-reserved=memory=1Gi --reserved-cpus=0", ""),
            ("--memory-manager-policy=Static", FLAG),
        ]
    ),
    (f"{ROCKET}.system-reserved.memory: 8Gi", "kubelet-flag app.aws.bottlerocket"),
    (f"{PREFIXES}, app.os: bottlerocket, app.size: t3a.medium, app.maxPods: 240", ""),
    (f"{PREFIXES}, app.os: bottlerocket, app.size: c6g.medium, app.maxPods: 60", ""),
    (
        "app.os: bottlerocket, app.size: t3.small, app.maxPods: 250",
        "kubelet-flag app.maxPods; ?max-pods app.maxPods",
    ),
    (f"{ROCKET}.image-gc-low-threshold-percent: 60, app.aws.kubelet.imageGcHighThreshold: 70", ""),
    (f"{ROCKET}.image-gc-high-threshold-percent: 70", "out-of-range app.aws.bottlerocket"),
    (
        "app.aws: {selfManaged: true, kubeletArgs: --node-labels=eks.amazonaws.com/compute-type=fargate}",
        "reserved-label app.aws.kubeletArgs",
    ),
    ("app.labels: {node.kubernetes.io/lifecycle: spot}", ""),
    (
        f"aws.endpoint.publicCidrs: {[f'1.2.3.{n}/32' for n in range(41)]}",
        "too-many aws.endpoint.publicCidrs",
    ),
    (BLOCK, ""),
    (f"{BLOCK}, new.aws.selfManaged: true", ""),
    (f"{BLOCK}, new.aws.capacityBlockId: block", "bad-id new.aws.capacityBlockId"),
    (f"{BLOCK}, new.spot: true", "reservation new.aws.capacityBlockId"),
    (f"{BLOCK}, new.zones: null", "reservation new.aws.capacityBlockId"),
    (f"{BLOCK}, new.size: [p5.48xlarge, p5e.48xlarge]", "reservation new.aws.capacityBlockId"),
    (f"{BLOCK}, new.aws.capacityReservationId: cr-2", "duplicate new.aws.capacityBlockId"),
    (f"{BLOCK}, new.size: m6i.large", "?reservation new.aws.capacityBlockId"),
]

RIGHTS = [
    (WATCHED, ""),
    (f"{WATCH}: {{}}", f"?no-role {WATCH}"),
    (f"{WATCH}: {{}}, app.aws.iamPolicies: [{POLICY}]", ""),
    (f"{ONLY_SYSTEM}, {WATCHED}", f"?all-tainted pools; ?unschedulable-addon {WATCH}"),
    (
        f"{ONLY_SYSTEM}, {WATCHED}, {WATCH}.values.manager.tolerations: [{{operator: Exists}}]",
        "?all-tainted pools",
    ),
    (f"app.autoscale: {{min: 0, max: 2}}, {WATCHED}", ""),
    (f"aws.clusterRolePolicies: [{POLICY}]", ""),
    (f"aws.clusterRolePolicies: [{ROLE}]", "bad-id aws.clusterRolePolicies[0]"),
    (f"aws.clusterRolePolicies: [{POLICY}], existing: true", "no-effect aws.clusterRolePolicies"),
    (
        f"aws.assumeRoleArn: {ROLE}, aws.permissionsBoundaryArn: {ELSEWHERE}",
        "bad-id aws.permissionsBoundaryArn",
    ),
    (f"sys.aws.nodeRoleArn: {ROLE}, app.aws.iamPolicies: [{ELSEWHERE}]", "bad-id app.aws.iamPolicies[0]"),
    (f"region: us-gov-west-1, app.aws.iamPolicies: [{POLICY}]", "bad-id app.aws.iamPolicies[0]"),
]

FIRST = "aws.access.roles[0]"
NODE_NAME, NODE_GROUPS = "username: 'system:node:{{EC2PrivateDNSName}}'", "system:bootstrappers, system:nodes"


def admitted(settings):
    return f"aws.access.roles: [{{arn: {ROLE}, {settings}}}]"


LINUX_NODES, WINDOWS_NODES = admitted("type: linuxNodes"), admitted("type: windowsNodes")
KARPENTER = "version: '1.36', app.provisioner: karpenter, app.autoscale: {min: 0, max: 9}"
OUTSIDE_NODES = [
    (f"{ONLY_SYSTEM}, {LINUX_NODES}", ""),
    (f"{ONLY_SYSTEM}, {admitted(f'{NODE_NAME}, groups: [{NODE_GROUPS}]')}", ""),
    (f"{ONLY_SYSTEM}, {WINDOWS_NODES}", "?all-tainted pools"),
    (f"{ONLY_SYSTEM}, {admitted('type: nodes')}", f"bad-choice {FIRST}.type"),
    (admitted(f"{NODE_NAME}, groups: [eks:kube-proxy-windows, {NODE_GROUPS}]"), ""),
    (admitted(f"{NODE_NAME}, groups: [{NODE_GROUPS}, more]"), f"access {FIRST}.username"),
    (admitted(f"{NODE_NAME}, groups: [{NODE_GROUPS}], policies: [View]"), f"access {FIRST}.policies"),
    (
        admitted("type: linuxNodes, username: a, groups: [b]"),
        f"access {FIRST}.groups; access {FIRST}.username",
    ),
    (LINUX_NODES.replace("role", "user"), "access aws.access.users[0].arn"),
    (f"{LINUX_NODES}, existing: true", ""),
    (f"{LINUX_NODES}, aws.assumeRoleArn: {ROLE}", f"access {FIRST}.arn"),
    (f"{LINUX_NODES}, app.aws.nodeRoleArn: {ROLE}", ""),
    (f"{WINDOWS_NODES}, app.aws.nodeRoleArn: {ROLE}", f"access {FIRST}.arn"),
    (f"{LINUX_NODES}, app.autoscale: {{min: 0, max: 2}}", "?two-autoscalers app.autoscale"),
    (f"{LINUX_NODES}, app.autoscale: {{min: 0, max: 2}}, app.taints: ['a:NoSchedule']", ""),
    ("app.autoscale: {min: 2, max: 2}, addons.clusterAutoscaler: false", ""),
    (f"{KARPENTER}, addons.clusterAutoscaler: false", ""),
    (f"{KARPENTER}, autoscaler.expander: random", "no-effect autoscaler"),
    (f"{KARPENTER}, {FROM_ZERO}, new.size: m6i.large", "?two-autoscalers new.autoscale"),
    (f"{KARPENTER}, {FROM_ZERO}, new.size: m6i.large, new.taints: ['a:NoSchedule']", ""),
]

EKS_LIMITS = DRIVERS + BETWEEN_SETTINGS + RIGHTS + OUTSIDE_NODES
EKS_LIMITS += FIRST_RUN + SYSTEM_PODS + KUBELET + SIZES + DISKS_AND_KEYS + ADDONS + PRODUCTION
