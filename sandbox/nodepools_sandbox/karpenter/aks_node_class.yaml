# The sandbox's own, smaller definition of AKSNodeClass. A block that it does not model takes anything.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: aksnodeclasses.karpenter.azure.com}
spec:
  group: karpenter.azure.com
  scope: Cluster
  names: {kind: AKSNodeClass, plural: aksnodeclasses, singular: aksnodeclass}
  versions:
    - name: v1beta1
      served: true
      storage: true
      subresources: {status: {}}
      schema:
        openAPIV3Schema:
          type: object
          properties:
            status: &anything {type: object, x-kubernetes-preserve-unknown-fields: true}
            spec:
              type: object
              default: {}
              x-kubernetes-validations:
                - rule: "self.?fipsMode.orValue('') != 'FIPS' || !self.imageFamily.startsWith('Ubuntu2')"
                  message: FIPS needs the image family Ubuntu or AzureLinux
              properties:
                imageFamily: {type: string, default: Ubuntu, enum: [Ubuntu, Ubuntu2204, Ubuntu2404, AzureLinux]}
                fipsMode: {type: string, enum: [FIPS, Disabled]}
                osDiskSizeGB: {type: integer, default: 128, minimum: 30, maximum: 2048}
                maxPods: {type: integer, minimum: 10, maximum: 250}
                vnetSubnetID:
                  type: string
                  pattern: (?i)^/subscriptions/[^/]+/resourceGroups/[^/]+/providers/Microsoft\.Network/virtualNetworks/[^/]+/subnets/[^/]+$
                tags: {type: object, additionalProperties: {type: string, maxLength: 256}}
                security: {type: object, properties: {encryptionAtHost: {type: boolean}}}
                artifactStreaming: {type: object, properties: {enabled: {type: boolean}}}
                gpu: *anything
                kubelet: *anything
                linuxOSConfig: *anything
                localDNS: *anything
