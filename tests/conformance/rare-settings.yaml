# Settings that no example uses, so that outside validators see them too.
config:
  nodepools:clusters:
    aks:
      cloud: azure
      region: westeurope
      version: "1.35"
      azure:
        tier: premium
        subnetId: /subscriptions/00000000-0000-0000-0000-000000000000/resourceGroups/g/providers/Microsoft.Network/virtualNetworks/v/subnets/nodes
        serviceCidr: 172.20.0.0/16
        identityId: /subscriptions/00000000-0000-0000-0000-000000000000/resourceGroups/g/providers/Microsoft.ManagedIdentity/userAssignedIdentities/aks
        privateCluster: true
        privateDnsZoneId: /subscriptions/00000000-0000-0000-0000-000000000000/resourceGroups/g/providers/Microsoft.Network/privateDnsZones/privatelink.westeurope.azmk8s.io
        networkPolicy: calico
        outboundType: userAssignedNatGateway
        entraId: {adminGroupIds: [00000000-0000-4000-8000-000000000001], azureRbac: true, disableLocalAccounts: true}
      defaults: {size: Standard_D4ds_v5}
      pools:
        system: {role: system, count: 2, taints: ["CriticalAddonsOnly=true:NoSchedule"]}
        tuned:
          version: "1.34"
          zones: [1]
          upgrade: {maxUnavailable: 2}
          azure:
            diskType: managed
            fips: true
            ultraSsd: true
            scaleDownMode: deallocate
            drainTimeoutMinutes: 5
            soakMinutes: 3
            proximityPlacementGroupId: /subscriptions/00000000-0000-0000-0000-000000000000/resourceGroups/g/providers/Microsoft.Compute/proximityPlacementGroups/p
            kubelet:
              cpuManagerPolicy: static
              cpuCfsQuota: true
              cpuCfsQuotaPeriod: 200ms
              topologyManagerPolicy: best-effort
              imageGcHighThreshold: 90
              imageGcLowThreshold: 70
              allowedUnsafeSysctls: [net.*]
              containerLogMaxSizeMb: 20
              containerLogMaxFiles: 4
              podMaxPids: 4096
        reserved:
          azure:
            publicIp: true
            capacityReservationGroupId: /subscriptions/00000000-0000-0000-0000-000000000000/resourceGroups/g/providers/Microsoft.Compute/capacityReservationGroups/c
        sliced: {size: Standard_NC24ads_A100_v4, azure: {gpuInstanceProfile: MIG1g}}
        own-driver: {size: Standard_NC24ads_A100_v4, azure: {gpuDriver: false}}
        spot: {spot: true, azure: {evictionPolicy: deallocate}}
    eks:
      cloud: aws
      region: eu-west-1
      version: "1.32"
      aws:
        network: {nat: perZone, serviceCidr: 172.21.0.0/16, zones: [eu-west-1a, eu-west-1b]}
        endpoint: {public: false}
        securityGroups:
          wide: {ingress: [{port: 5000, toPort: 5010, protocol: udp, cidrs: ["2001:db8::/32"]}]}
        addonVersions: {coredns: v1.11.4-eksbuild.2}
        access:
          roles: [{arn: "arn:aws:iam::111122223333:role/dev", groups: [developers]}]
      defaults: {size: m6id.large}
      pools:
        a-key-much-longer-than-any-name-that-aws-would-take-for-a-role:
          os: al2
          maxPods: 20
          taints: ["soft:PreferNoSchedule", "hard=yes:NoExecute"]
          aws:
            nodeRepair: true
            localDisks: raid0
            imdsHopLimit: 2
            placementGroup: close
            capacityReservationId: cr-0123456789abcdef0
            securityGroups: [wide]
            ssh: {keyName: ops, cidrs: [10.0.0.0/8]}
            disk: {type: io2, iops: 3000, kmsKeyId: "arn:aws:kms:eu-west-1:111122223333:key/00000000-0000-4000-8000-000000000001"}
        windows: {os: windows, count: 0, aws: {preScript: Write-Output hello}}
        neuron: {size: inf2.xlarge, aws: {selfManaged: true, subnets: public, publicIp: true}}
    eks-karpenter:
      cloud: aws
      region: eu-west-1
      version: "1.35"
      defaults: {size: m6i.large}
      pools:
        system: {role: system, count: 2, taints: ["CriticalAddonsOnly=true:NoSchedule"]}
        app: {provisioner: karpenter, autoscale: {min: 0, max: 5}}
    doks:
      cloud: digitalocean
      region: atl1
      version: "1.35"
      digitalocean:
        vpcId: 00000000-0000-4000-8000-000000000002
        clusterSubnet: 10.120.0.0/16
        serviceSubnet: 10.121.0.0/19
        ha: true
        surgeUpgrade: false
      pools:
        plain: {size: s-2vcpu-4gb, taints: ["soft:PreferNoSchedule"]}
        sliced: {size: gpu-mi300x1-192gb, digitalocean: {gpuPartitionMode: AMD_PARTITION_MODE_DPX_NPS2}}
