"""What a run could not read, so that no answer claims more than it knows."""

from collections.abc import Iterator
from contextlib import contextmanager

from nodepools.spec import UserError


class Unread(list[str]):
    """Each entry is `what: why`. With any, `drift` and `outdated` fail, and still show what they found."""

    def add(self, what: str, why: object) -> None:
        if (entry := f"{what}: {' '.join(str(why).splitlines())}") not in self:
            self.append(entry)

    @contextmanager
    def noting(self, what: str) -> Iterator[None]:
        """Around a read that the run can do without. If it fails, the run goes on after the block."""
        try:
            yield
        except UserError as error:
            self.add(what, error)
