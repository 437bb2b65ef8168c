"""More cases, in the form of cases.py: pools whose nodes Karpenter makes."""

BARE = "version: '1.36', app.provisioner: karpenter"
ON = f"{BARE}, app.autoscale: {{min: 0, max: 5}}"
ROLE = "roleArn: 'arn:aws:iam::111122223333:role/k'"
BUDGET = "app.karpenter.budgets[0]"

ON_DIGITALOCEAN = [(f"{ON}, app.size: ['s-*', c-4]", "unsupported app.provisioner")]

ON_AWS = [
    (ON, ""),
    (f"{ON}, app.size: [m6i.xlarge, 'm7i.*', 'M7I.?xlarge', '[cr]6a.large'], app.spot: true", ""),
    (f"{ON}, app.os: bottlerocket, app.aws.bottlerocket.kubernetes.log-level: 2", ""),
    (f"{ON}, app.aws.amiId: ami-01, app.aws.preScript: 'echo hi', app.rollout.canaryNodes: 1", ""),
    ("app.provisioner: autoMode", "bad-choice app.provisioner"),
    ("app.size: 'm7i.*'", "bad-size app.size"),
    ("app.karpenter.expireAfterDays: 3", "unsupported app.karpenter.expireAfterDays"),
    (f"{ON}, app.size: [m6i.large, 'zz*']", "bad-size app.size[1]"),
    (f"{ON}, app.size: 'zz*', app.zones: [us-east-1a]", "bad-size app.size"),
    (f"{ON}, app.size: 'm7*'", "architecture app.size"),
    (
        f"{ON}, app.size: [m6i.large, g5.xlarge], app.taints: ['a:NoSchedule']",
        "mixed-sizes app.size; ?all-tainted pools",
    ),
    (f"{ON}, app.size: [m6i.large, inf2.xlarge]", "mixed-sizes app.size"),
    (BARE, "missing-key app.provisioner"),
    (f"{BARE}, app.count: 3", "autoscale app.count"),
    (f"{BARE}, app.autoscale: {{min: 1, max: 5}}", "autoscale app.autoscale.min"),
    (f"{ON}, version: '1.99'", "version-skew app.provisioner"),
    (f"{ON}, existing: true", "unsupported app.provisioner"),
    (f"{ON}, sys.role: user", "no-system-pool app.provisioner"),
    (
        f"{ON}, app.role: system, app.taints: ['CriticalAddonsOnly:NoSchedule']",
        "no-system-pool app.provisioner; ?system-count app.autoscale.min; ?all-tainted pools",
    ),
    (f"{ON}, app.os: windows", "unsupported app.os"),
    *(
        (f"{ON}, app.labels: {{{key}: a}}", f"reserved-label app.labels.{key}")
        for key in (
            "karpenter.sh/nodepool",
            "karpenter.k8s.aws/a",
            "a.karpenter.sh/b",
            "mykarpenter.sh/a",
            "kubernetes.io/hostname",
        )
    ),
    (f"{ON}, app.taints: ['karpenter.sh/disrupted:PreferNoSchedule']", "reserved-taint app.taints[0]"),
    (f"{ON}, app.tags: {{kubernetes.io/cluster/a: b}}", "bad-tag app.tags.kubernetes.io/cluster/a"),
    (f"{ON}, tags: {{kubernetes.io/cluster/a: b}}", "bad-tag app.provisioner"),
    *(
        (f"{ON}, app.{key}: {value}", f"unsupported app.{key}")
        for key, value in {
            "version": "'1.36'",
            "retain": "true",
            "upgrade.maxUnavailable": 1,
            "rollout.maxSurge": 1,
            "aws.selfManaged": "true",
            "aws.nodeRepair": "true",
            "aws.kubeletArgs": "--v=2",
            "aws.placementGroup": "a",
        }.items()
    ),
    (
        f"{ON}, app.os: bottlerocket, app.aws.bottlerocket.kubernetes.standalone-mode: false",
        "no-effect app.aws.bottlerocket.kubernetes.standalone-mode",
    ),
    (
        f"{ON}, aws.podIdentities.k: {{namespace: kube-system, serviceAccount: karpenter, {ROLE}}}",
        "duplicate app.provisioner",
    ),
    (f"{ON}, aws.fargate.a.selectors: [{{namespace: kube-system}}]", "fargate app.provisioner"),
    (f"{ON}, aws.endpoint.public: false", "?locked-out aws.endpoint.public"),
    (
        f"{ON}, app.karpenter.consolidateAfterMinutes: -1",
        "out-of-range app.karpenter.consolidateAfterMinutes",
    ),
    (f"{ON}, app.karpenter.expireAfterDays: true", "bad-type app.karpenter.expireAfterDays"),
    ("drain.timeoutMinutes: true", "bad-type drain.timeoutMinutes"),
    (f"{ON}, app.karpenter.expireAfterDays: 0", "out-of-range app.karpenter.expireAfterDays"),
    (f"{ON}, app.karpenter.budgets: [{{nodes: 120%}}]", f"bad-amount {BUDGET}.nodes"),
    (f"{ON}, app.karpenter.budgets: [{{nodes: 0, schedule: '@daily'}}]", f"missing-key {BUDGET}"),
    *(
        (
            f"{ON}, app.karpenter.budgets: [{{nodes: 0, schedule: '{schedule}', durationMinutes: 60}}]",
            "" if is_valid else f"bad-time {BUDGET}.schedule",
        )
        for schedule, is_valid in {
            "0 9 * * MON-fri": True,
            "*/15 0-6,22 1 jan ?": True,
            "0 24 * * *": False,
            "0 9 * * 7": False,
            "0 9 * * fri-mon": False,
            "0 0 9 * * *": False,
            "every day at nine sharp": False,
        }.items()
    ),
]
