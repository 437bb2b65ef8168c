"""Where a pod's volumes let it run. A claim with no volume yet gets one wherever its storage class allows."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from nodepools.problem import Problem
from nodepools.scheduling.pods import REQUIRED
from nodepools_cli.fit.documents import Key, Manifest, Object
from nodepools_cli.fit.report import Doubt

ClaimSets = list[tuple[dict[str, Manifest | None], int]]
"""Each set of claims by name, with how many pods have it. None is a claim that the input lacks."""

_DEFAULT_CLASS = "storageclass.kubernetes.io/is-default-class"
_NO_PROVISIONER = ("", "kubernetes.io/no-provisioner")
_FILE_SHARES = ("file.csi.azure.com", "efs.csi.aws.com", "nfs.csi.k8s.io", "smb.csi.k8s.io")
# Kubernetes hands these built-in volume types and provisioners to a CSI driver.
_MIGRATED = {
    **dict.fromkeys(("awsElasticBlockStore", "kubernetes.io/aws-ebs"), "ebs.csi.aws.com"),
    **dict.fromkeys(("azureDisk", "kubernetes.io/azure-disk"), "disk.csi.azure.com"),
    **dict.fromkeys(("azureFile", "kubernetes.io/azure-file"), "file.csi.azure.com"),
    **dict.fromkeys(("gcePersistentDisk", "kubernetes.io/gce-pd"), "pd.csi.storage.gke.io"),
}


@dataclass(frozen=True)
class VolumeNeed:
    """What a volume needs of the cluster: a driver, a class that the input lacks, or else the default one."""

    driver: str = ""
    storage_class: str = ""
    shared: bool = False
    """It is to be made as a file system that many nodes write to."""


class Claims:
    def __init__(self, context: Mapping[Key, Manifest]) -> None:
        self._context = context
        self._default_class = ""
        self._free: dict[str, list[Manifest]] = defaultdict(list)
        """By class, the volumes that are bound to no claim."""
        claims = [each for each in context.values() if each.kind == "PersistentVolumeClaim"]
        self._by_name: dict[str, list[Manifest]] = defaultdict(list)
        for each in claims:
            self._by_name[each.name].append(each)
        bound = {each.get("spec.volumeName", "") for each in claims}
        self._numbered: dict[tuple[str, str], dict[int, Manifest]] = defaultdict(dict)
        """The claims that may be a StatefulSet's, by namespace and stem, and then by ordinal."""
        for (kind, namespace, name), each in context.items():
            stem, _, ordinal = name.rpartition("-")
            if kind == "PersistentVolumeClaim" and ordinal.isdecimal() and len(ordinal) <= 10:
                self._numbered[namespace, stem][int(ordinal)] = each
            elif kind == "PersistentVolume" and not (name in bound or each.get("spec.claimRef.uid", "")):
                self._free[each.get("spec.storageClassName", "")].append(each)
            elif (
                kind == "StorageClass"
                and each.get("metadata.annotations", Object()).get(_DEFAULT_CLASS) == "true"
            ):
                self._default_class = name
        self._free_terms = {name: _terms_of_any(volumes) for name, volumes in self._free.items()}
        self._unbound = Counter(
            self._class_of(each) for each in claims if not each.get("spec.volumeName", "")
        )

    def doubts(self, owner: Manifest, sets: ClaimSets) -> Iterator[Problem]:
        """Why a claim may get no volume, whatever drivers the cluster has."""
        for claims, pods in sets:
            for name, claim in claims.items():
                subject = f"PersistentVolumeClaim/{owner.namespace}/{claim.name if claim else name}"
                if claim and self._candidates(claim, pods):
                    continue
                if claim is None or claim.get("spec.volumeName", ""):
                    reason = f"The claim {name} or its volume is not in the input, so its zone is not known"
                    yield Problem(Doubt.MISSING, subject, reason, "add both to the input")
                elif self._is_by_hand(claim):
                    reason = f"The claim {name} waits for a volume made by hand, and the input has too few"
                    yield Problem(Doubt.VOLUME, subject, reason, "add the PersistentVolume, or name a class")

    def exclusive(self, owner: Manifest, spec: Manifest) -> Iterator[Problem]:
        """For each claim that its pods could not share with a pod elsewhere, the doubt in case they must."""
        together = spec.get(f"affinity.podAffinity.{REQUIRED}", list[object]())
        for volume in spec.parts("volumes"):
            name = volume.get("persistentVolumeClaim.claimName", "")
            if (claim := self._claim(owner, name)) is None:
                continue
            modes = claim.get("spec.accessModes", list[object]())
            one_node = modes == ["ReadWriteOnce"] and not self._is_file_share(claim)
            if modes == ["ReadWriteOncePod"] or (one_node and not together):
                yield Problem(
                    Doubt.VOLUME,
                    f"PersistentVolumeClaim/{owner.namespace}/{name}",
                    f"Several pods share the claim {name}, which is {modes[0]}, so not all can mount it",
                    "use ReadWriteMany, or a claim for each pod",
                )

    def _is_file_share(self, claim: Manifest) -> bool:
        """Whether many nodes can mount it anyway, as only a volume that is attached is held to one."""
        return any(
            each.driver in _FILE_SHARES or each.storage_class.startswith("azurefile")
            for each in self._of_claim(claim, 1)
        )

    def _claim(self, owner: Manifest, name: str) -> Manifest | None:
        own = self._context.get(("PersistentVolumeClaim", owner.namespace, name))
        return own or owner.neighbour(self._by_name[name])

    def _class_of(self, claim: Manifest) -> str:
        return claim.get("spec.storageClassName", self._default_class)

    def _storage_class(self, claim: Manifest) -> Manifest | None:
        return self._context.get(("StorageClass", "", self._class_of(claim)))

    def _is_by_hand(self, claim: Manifest) -> bool:
        """Whether its class makes no volumes. The class "" asks for one that someone has made."""
        if storage := self._storage_class(claim):
            return storage.get("provisioner", "") in _NO_PROVISIONER
        return claim.get("spec", Object()).get("storageClassName") == ""

    def _candidates(self, claim: Manifest, pods: int) -> list[Manifest]:
        """The volumes in the input of which it gets one. An unbound claim has none if there are too few."""
        if bound := claim.get("spec.volumeName", ""):
            volume = self._context.get(("PersistentVolume", "", bound))
            return [volume] if volume else []
        name = self._class_of(claim)
        if not (self._is_by_hand(claim) or (name and not self._storage_class(claim))):
            return []
        is_template = bool(claim.path)  # It makes a claim for each pod.
        wanted = self._unbound[name] + (pods if is_template else 0)
        return self._free[name] if len(self._free[name]) >= wanted else []

    def volumes(self, spec: Manifest, sets: ClaimSets) -> list[VolumeNeed]:
        """What its pods need. A need is listed as often as any one pod has it."""
        own = [volume for each in spec.parts("volumes") for volume in _of_source(each)]
        most = Counter[VolumeNeed]()
        for claims, pods in sets:
            most |= Counter(
                each for claim in claims.values() if claim for each in self._of_claim(claim, pods)
            )
        return [*own, *most.elements()]

    def _of_claim(self, claim: Manifest, pods: int) -> Iterator[VolumeNeed]:
        name, bound = self._class_of(claim), claim.get("spec.volumeName", "")
        modes = claim.get("spec.accessModes", list[object]())
        shared = "ReadWriteMany" in modes and claim.get("spec.volumeMode", "") != "Block"
        if candidates := self._candidates(claim, pods):
            yield from _of_source(candidates[0].part("spec"))
        elif self._is_by_hand(claim):
            return
        elif storage := self._storage_class(claim):
            driver = storage.get("provisioner", "")
            yield VolumeNeed(_MIGRATED.get(driver, driver), shared=shared)
        elif name or not bound:
            yield VolumeNeed(storage_class=name, shared=shared)

    def sets(self, owner: Manifest, spec: Manifest, count: int) -> ClaimSets:
        """Split `count` pods by their claims, which differ once a StatefulSet has made some."""
        namespace = owner.namespace
        shared: dict[str, Manifest | None] = {}
        for volume in spec.parts("volumes"):
            if name := volume.get("persistentVolumeClaim.claimName", ""):
                shared[name] = self._claim(owner, name)
            elif volume.get("ephemeral", Object()):
                shared[volume.get("name", "")] = volume.part("ephemeral.volumeClaimTemplate")
        templates = {each.name: each for each in owner.parts("spec.volumeClaimTemplates")}
        first = owner.get("spec.ordinals.start", 0)
        existing: dict[int, dict[str, Manifest]] = {}
        for template in templates:
            for ordinal, claim in self._numbered.get((namespace, f"{template}-{owner.name}"), {}).items():
                if 0 <= ordinal - first < count:
                    existing.setdefault(ordinal, {})[template] = claim
        groups = [({**shared, **templates, **own}, 1) for own in existing.values()]
        if count > len(groups) or not groups:
            groups.append(({**shared, **templates}, count - len(groups)))
        return groups

    def affinity(self, claims: Mapping[str, Manifest | None], pods: int) -> dict[str, list[Object]]:
        """By claim, the node selector terms of which a node must meet one."""
        return {
            claim.name or name: terms
            for name, claim in claims.items()
            if claim and (terms := self._terms(claim, pods))
        }

    def _terms(self, claim: Manifest, pods: int) -> list[Object]:
        candidates, bound = self._candidates(claim, pods), claim.get("spec.volumeName", "")
        if bound:
            return _terms_of_any(candidates)
        if candidates:
            return self._free_terms[self._class_of(claim)]
        if not (storage := self._storage_class(claim)):
            return []
        return [
            {
                "matchExpressions": [
                    {**each.data, "operator": "In"} for each in term.parts("matchLabelExpressions")
                ]
            }
            for term in storage.parts("allowedTopologies")
        ]


def _terms_of_any(volumes: list[Manifest]) -> list[Object]:
    """Where one or another of these can be mounted. It is empty if that is anywhere."""
    own = [each.parts("spec.nodeAffinity.required.nodeSelectorTerms") for each in volumes]
    if not all(own):
        return []
    return [
        {key: [each.data for each in term.parts(key)] for key in ("matchExpressions", "matchFields")}
        for terms in own
        for term in terms
    ]


def _of_source(source: Manifest) -> Iterator[VolumeNeed]:
    """The driver that a pod's own volume or a PersistentVolume names."""
    if driver := source.get("csi.driver", ""):
        yield VolumeNeed(driver)
    yield from (VolumeNeed(driver) for key, driver in _MIGRATED.items() if source.data.get(key))
