# Karpenter pools beside a system pool. docs/karpenter.md explains them.
config:
  nodepools:clusters:
    shop:
      cloud: aws
      region: us-east-1
      version: "1.36"
      pools:
        system:
          role: system
          size: m6i.large
          count: 2
          taints: ["CriticalAddonsOnly=true:NoSchedule"]
        app:
          provisioner: karpenter
          size: [m6i.xlarge, m6i.2xlarge, m7i.xlarge, m7i.2xlarge]
          autoscale: {min: 0, max: 20}
          labels: {tier: app}
          rollout: {canaryNodes: 1, soakMinutes: 5}
        batch:
          provisioner: karpenter
          size: ["[cm]7g.?xlarge"]
          spot: true
          os: bottlerocket
          autoscale: {min: 0, max: 50}
          taints: ["batch=true:NoSchedule"]
          karpenter:
            consolidation: whenUnderutilized
            expireAfterDays: 30
            budgets:
              - {nodes: "20%"}
              - {nodes: "0", schedule: "0 8 * * mon-fri", durationMinutes: 600}
