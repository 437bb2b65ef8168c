"""Where a pod's volumes let it run. A claim with no volume yet gets one wherever its storage class allows."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from nodepools.scheduling.pods import REQUIRED
from nodepools_cli.fit.documents import Document, Object
from nodepools_cli.fit.doubts import Doubt, Title

VolumeAffinity = dict[str, list[Object]]
"""By claim, the node selector terms of which a node must meet one."""

_DEFAULT_CLASS = "storageclass.kubernetes.io/is-default-class"
_NO_PROVISIONER = ("", "kubernetes.io/no-provisioner")
# Kubernetes hands these built-in volume types and provisioners to a CSI driver.
_MIGRATED = {
    **dict.fromkeys(("awsElasticBlockStore", "kubernetes.io/aws-ebs"), "ebs.csi.aws.com"),
    **dict.fromkeys(("azureDisk", "kubernetes.io/azure-disk"), "disk.csi.azure.com"),
    **dict.fromkeys(("azureFile", "kubernetes.io/azure-file"), "file.csi.azure.com"),
    **dict.fromkeys(("gcePersistentDisk", "kubernetes.io/gce-pd"), "pd.csi.storage.gke.io"),
}


@dataclass(frozen=True)
class Volume:
    """What a volume needs of the cluster: a driver, a class that the input lacks, or else the default one."""

    driver: str = ""
    storage_class: str = ""


class Claims:
    def __init__(self, context: Mapping[tuple[str, str, str], Document]) -> None:
        self._context = context
        self._default_class = ""
        self._classes_with_volumes: set[str] = set()
        self._numbered: dict[tuple[str, str], dict[int, Document]] = defaultdict(dict)
        """The claims that may be a StatefulSet's, by namespace and stem, and then by ordinal."""
        for (kind, namespace, name), each in context.items():
            stem, _, ordinal = name.rpartition("-")
            if kind == "PersistentVolumeClaim" and ordinal.isdecimal() and len(ordinal) <= 10:
                self._numbered[namespace, stem][int(ordinal)] = each
            elif kind == "PersistentVolume":
                self._classes_with_volumes.add(each.get("spec.storageClassName", ""))
            elif (
                kind == "StorageClass"
                and each.get("metadata.annotations", Object()).get(_DEFAULT_CLASS) == "true"
            ):
                self._default_class = name

    def groups(self, owner: Document, spec: Document, count: int) -> list[tuple[VolumeAffinity, int]]:
        """Split `count` pods by their volumes' node affinity, which differs once a StatefulSet has claims."""
        return [(self._affinity(claims), pods) for claims, pods in self._claims(owner, spec, count)]

    def doubts(self, owner: Document, spec: Document, count: int) -> Iterator[Doubt]:
        """Why a claim may get no volume, whatever drivers the cluster has."""
        for claims, _ in self._claims(owner, spec, count):
            for name, claim in claims.items():
                subject = f"PersistentVolumeClaim/{owner.namespace}/{claim.name if claim else name}"
                if claim is None or self._terms(claim) is None:
                    problem = f"The claim {name} or its volume is not in the input, so its zone is not known"
                    yield Doubt(Title.MISSING, problem, "add both to the input", subject)
                elif self._waits_for_volume(claim):
                    problem = f"The claim {name} waits for a volume made by hand, and the input has none"
                    yield Doubt(Title.VOLUME, problem, "add the PersistentVolume, or name a class", subject)
        together = spec.get(f"affinity.podAffinity.{REQUIRED}", list[object]())
        for volume in spec.parts("volumes") if count > 1 else ():
            name = volume.get("persistentVolumeClaim.claimName", "")
            claim = self._context.get(("PersistentVolumeClaim", owner.namespace, name))
            modes = claim.get("spec.accessModes", list[object]()) if claim else []
            if modes == ["ReadWriteOncePod"] or (modes == ["ReadWriteOnce"] and not together):
                yield Doubt(
                    Title.VOLUME,
                    f"Its {count} pods share the claim {name}, which is {modes[0]}, so not all can mount it",
                    "use ReadWriteMany, or a StatefulSet with a claim for each pod",
                    f"PersistentVolumeClaim/{owner.namespace}/{name}",
                )

    def _waits_for_volume(self, claim: Document) -> bool:
        name = claim.get("spec.storageClassName", self._default_class)
        if storage := self._context.get(("StorageClass", "", name)):
            by_hand = storage.get("provisioner", "") in _NO_PROVISIONER
        else:
            by_hand = claim.get("spec", Object()).get("storageClassName") == ""
        return by_hand and not claim.get("spec.volumeName", "") and name not in self._classes_with_volumes

    def volumes(self, owner: Document, spec: Document, count: int) -> list[Volume]:
        """What its pods need. A need is listed as often as any one pod has it."""
        own = [volume for each in spec.parts("volumes") for volume in _of_source(each)]
        most = Counter[Volume]()
        for claims, _ in self._claims(owner, spec, count):
            most |= Counter(volume for claim in claims.values() if claim for volume in self._of_claim(claim))
        return [*own, *most.elements()]

    def _of_claim(self, claim: Document) -> Iterator[Volume]:
        bound = claim.get("spec.volumeName", "")
        name = claim.get("spec.storageClassName", self._default_class)
        if volume := self._context.get(("PersistentVolume", "", bound)):
            yield from _of_source(volume.part("spec"))
        elif storage := self._context.get(("StorageClass", "", name)):
            driver = storage.get("provisioner", "")
            if driver not in _NO_PROVISIONER:
                yield Volume(_MIGRATED.get(driver, driver))
        # The class "" asks for a volume that someone has made by hand.
        elif name or not (bound or claim.get("spec", Object()).get("storageClassName") == ""):
            yield Volume(storage_class=name)

    def _claims(
        self, owner: Document, spec: Document, count: int
    ) -> list[tuple[dict[str, Document | None], int]]:
        """Each set of claims by name, with how many pods have it. None is a claim that the input lacks."""
        namespace = owner.namespace
        shared: dict[str, Document | None] = {}
        for volume in spec.parts("volumes"):
            if name := volume.get("persistentVolumeClaim.claimName", ""):
                shared[name] = self._context.get(("PersistentVolumeClaim", namespace, name))
            elif volume.get("ephemeral", Object()):
                shared[volume.get("name", "")] = volume.part("ephemeral.volumeClaimTemplate")
        templates = {each.name: each for each in owner.parts("spec.volumeClaimTemplates")}
        first = owner.get("spec.ordinals.start", 0)
        existing: dict[int, dict[str, Document]] = {}
        for template in templates:
            for ordinal, claim in self._numbered.get((namespace, f"{template}-{owner.name}"), {}).items():
                if 0 <= ordinal - first < count:
                    existing.setdefault(ordinal, {})[template] = claim
        groups = [({**shared, **templates, **own}, 1) for own in existing.values()]
        if count > len(groups) or not groups:
            groups.append(({**shared, **templates}, count - len(groups)))
        return groups

    def _affinity(self, claims: Mapping[str, Document | None]) -> VolumeAffinity:
        return {
            claim.name or name: terms
            for name, claim in claims.items()
            if claim and (terms := self._terms(claim))
        }

    def _terms(self, claim: Document) -> list[Object] | None:
        if name := claim.get("spec.volumeName", ""):
            if not (volume := self._context.get(("PersistentVolume", "", name))):
                return None
            return [
                {key: [each.data for each in term.parts(key)] for key in ("matchExpressions", "matchFields")}
                for term in volume.parts("spec.nodeAffinity.required.nodeSelectorTerms")
            ]
        storage = self._context.get(
            ("StorageClass", "", claim.get("spec.storageClassName", self._default_class))
        )
        return [
            {
                "matchExpressions": [
                    {**each.data, "operator": "In"} for each in term.parts("matchLabelExpressions")
                ]
            }
            for term in (storage.parts("allowedTopologies") if storage else ())
        ]


def _of_source(source: Document) -> Iterator[Volume]:
    """The driver that a pod's own volume or a PersistentVolume names."""
    if driver := source.get("csi.driver", ""):
        yield Volume(driver)
    yield from (Volume(driver) for key, driver in _MIGRATED.items() if source.data.get(key))
