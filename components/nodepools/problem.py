"""Something that is wrong, as data. It becomes a sentence only where it is shown."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Problem:
    """What is wrong with what, and the way out.

    Code that decides, groups or counts goes by `code` and `subject`. `reason` and `fix` are for people,
    and may be reworded at any time.
    """

    code: str
    """The kind of problem, in kebab case, such as `no-room`."""
    subject: str
    """The name of what has it, such as a workload or a pool."""
    reason: str
    fix: str = ""

    @property
    def sentence(self) -> str:
        """The reason and its way out. Whoever shows it puts the subject in front, as the place suits."""
        return f"{self.reason}; {self.fix}" if self.fix else self.reason
