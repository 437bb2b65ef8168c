# A private AKS cluster that patches itself, pulls from a registry and sends its logs to a workspace.
config:
  nodepools:policyConfig: prod
  nodepools:clusters:
    billing:
      cloud: azure
      region: northeurope
      version: "1.35"
      tags: {team: payments}
      autoscaler: {expander: least-waste, scaleDownUnneededMinutes: 15, scaleDownUtilization: 0.4}
      azure:
        subscriptionId: 00000000-0000-4000-8000-0000000000b1
        tier: standard
        nodeResourceGroup: billing-nodes
        privateCluster: true
        privateDnsZoneId: none
        networkDataplane: cilium
        # Partners can allow this address, and it outlives the cluster.
        outboundIpIds:
          - /subscriptions/00000000-0000-4000-8000-0000000000b1/resourceGroups/common/providers/Microsoft.Network/publicIPAddresses/egress
        registryIds:
          - /subscriptions/00000000-0000-4000-8000-0000000000b1/resourceGroups/common/providers/Microsoft.ContainerRegistry/registries/images
        logAnalyticsWorkspaceId: /subscriptions/00000000-0000-4000-8000-0000000000b1/resourceGroups/common/providers/Microsoft.OperationalInsights/workspaces/central
        diskEncryptionSetId: /subscriptions/00000000-0000-4000-8000-0000000000b1/resourceGroups/common/providers/Microsoft.Compute/diskEncryptionSets/nodes
        keyVaultSecrets: true
        azurePolicy: true
        workloadIdentity: true
        entraId: {azureRbac: true, disableLocalAccounts: true}
        patchUpgrades: true
        nodeOsUpgrades: securityPatch
        maintenance: {day: saturday, startTime: "22:30", hours: 6}
      defaults: {size: Standard_D4ds_v5, zones: [1, 2, 3]}
      pools:
        system: {role: system, count: 3, taints: ["CriticalAddonsOnly=true:NoSchedule"]}
        api:
          autoscale: {min: 3, max: 12}
          azure: {diskType: managed, kubeletDiskType: temporary}
