"""The bodies and query parameters that the API takes."""

from typing import Annotated, Any, Literal

from pydantic import AwareDatetime, BaseModel, ConfigDict, Field
from pydantic.alias_generators import to_camel

Cloud = Literal["SECURE", "COMMUNITY"]
Port = Annotated[str, Field(pattern=r"^[0-9]+/[a-z]+$")]
BucketSize = Literal["hour", "day", "week", "month", "year"]


class Body(BaseModel):
    model_config = ConfigDict(alias_generator=to_camel, extra="forbid", strict=True)

    def sent(self) -> dict[str, Any]:
        return self.model_dump(mode="json", by_alias=True, exclude_unset=True, exclude_none=True)


class PersistentMount(Body):
    size: int = Field(ge=10)
    path: str


class NetworkMount(Body):
    volume_id: str
    path: str


class Mounts(Body):
    persistent: PersistentMount | None = None
    network: list[NetworkMount] = []
    global_volumes: list[dict[str, str]] = Field(default=[], alias="global")


class Gpu(Body):
    id: str
    count: int = Field(default=1, ge=1)
    allowed_cuda_versions: list[str] = []
    min_cuda_version: str = ""


class Cpu(Body):
    id: str = Field(min_length=1)
    vcpu_count: int = Field(ge=2)


class Queue(Body):
    starts_at: AwareDatetime | None = None
    expires_at: AwareDatetime | None = None
    allowed_hours: dict[str, Any] = {}
    notify_email: str = ""


class Container(Body):
    image: str = ""
    template_id: str = ""
    args: str = ""
    entrypoint: list[str] = []
    cmd: list[str] = []
    disk: int = Field(default=0, ge=1)
    env: dict[str, str] = Field(default={}, max_length=50)
    ports: list[Port] = []
    registry: str | None = None
    mounts: Mounts = Mounts()
    global_networking: bool = False


class CreatePod(Container):
    name: str = Field(min_length=1)
    gpu: Gpu | None = None
    cpu: Cpu | None = None
    cloud: Cloud = "SECURE"
    data_center_ids: list[str] = []
    start_ssh: bool = False
    start_jupyter: bool = False
    queue: Queue | None = None


class UpdatePod(Container):
    name: str = Field(default="", min_length=1)
    locked: bool = False


class PodAction(Body):
    action: Literal["start", "stop", "restart", "terminate"]


class Query(BaseModel):
    """Unknown parameters are ignored, so a misspelt one goes unnoticed."""

    model_config = ConfigDict(alias_generator=to_camel)


class PageQuery(Query):
    limit: int = Field(default=1000, ge=1, le=1000)
    cursor: str = Field(default="", min_length=1)


class PodsQuery(PageQuery):
    include_cluster_pods: bool = False


class AuditQuery(PageQuery):
    limit: int = Field(default=200, ge=1, le=200)
    actions: str = ""
    start_time: AwareDatetime | None = None
    end_time: AwareDatetime | None = None


class HistoryQuery(Query):
    bucket_size: BucketSize = "day"
    last_n: int | None = Field(default=None, ge=1)
    start_time: AwareDatetime | None = None
    end_time: AwareDatetime | None = None
    pod_id: str | None = None


class CatalogQuery(Query):
    include: Literal["AVAILABILITY"] | None = None
    product: str | None = None
