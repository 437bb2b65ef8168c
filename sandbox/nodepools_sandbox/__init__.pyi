from .cloud import Cloud as Cloud
from .errors import SandboxError as SandboxError
from .faults import Fault as Fault
from .pools import Cluster as Cluster
from .pools import Pool as Pool
from .session import Sandbox as Sandbox
from .store import Record as Record
from .world import Entry as Entry
