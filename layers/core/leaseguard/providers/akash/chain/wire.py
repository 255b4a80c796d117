"""The chain's answers. 64-bit integers and decimals arrive as strings; times are heights."""

from decimal import Decimal
from typing import Annotated, Literal, NamedTuple

from pydantic import AwareDatetime, Field

from leaseguard.model.money import NOT_A_LIST
from leaseguard.providers.remote import Wire

Uint64 = Annotated[int, Field(ge=0, lt=2**64)]


class Failure(Wire):
    code: int
    message: str = ""


class Coin(Wire):
    denom: Annotated[str, Field(pattern=r"^[a-zA-Z][a-zA-Z0-9/:._-]{2,127}$")]
    amount: Annotated[Decimal, Field(gt=-(10**30), lt=10**30), NOT_A_LIST]


class Header(Wire):
    chain_id: str
    height: Uint64
    time: AwareDatetime


class _Block(Wire):
    header: Header


class BlockAnswer(Wire):
    block: _Block


class Pagination(Wire):
    next_key: str | None = None  # `total` is left out, since it is only the size of the page.


class Page(Wire):
    pagination: Pagination


class _Id(Wire):
    owner: str
    dseq: Uint64


class _Deployment(Wire):
    id: _Id
    state: Literal["active", "closed"]
    created_at: Uint64
    hash: str | None = None


class _Attribute(Wire):
    key: str
    value: str


class _Storage(Wire):
    attributes: list[_Attribute] = Field(default_factory=list)


class _Resource(Wire):
    storage: list[_Storage] = Field(default_factory=list)


class _Unit(Wire):
    resource: _Resource
    count: Annotated[int, Field(ge=0, lt=2**32)] = 1


class _GroupSpec(Wire):
    name: str = ""
    resources: list[_Unit] = Field(default_factory=list)


class _GroupId(Wire):
    gseq: int


class Group(Wire):
    id: _GroupId | None = None
    state: str
    group_spec: _GroupSpec | None = None

    @property
    def containers(self) -> int:
        return sum(unit.count for unit in self.group_spec.resources) if self.group_spec else 1

    @property
    def persistent_volumes(self) -> int:
        """Each container gets every volume of its unit."""
        return sum(
            unit.count
            for unit in (self.group_spec.resources if self.group_spec else ())
            for storage in unit.resource.storage
            for attribute in storage.attributes
            if (attribute.key, attribute.value) == ("persistent", "true")
        )


class _Deposit(Wire):
    owner: str


class Escrow(Wire):
    state: Literal["open", "closed", "overdrawn"]
    settled_at: Uint64
    funds: list[Coin]
    transferred: list[Coin]
    deposits: list[_Deposit] = Field(default_factory=list)


class _EscrowAccount(Wire):
    state: Escrow


class Deployment(Wire):
    deployment: _Deployment
    groups: list[Group] = Field(default_factory=list)
    escrow_account: _EscrowAccount


class Deployments(Page):
    deployments: list[Deployment]


class _LeaseId(_Id):
    gseq: int
    oseq: int


class _Reclamation(Wire):
    deadline: Annotated[int, Field(ge=0, lt=2**36)] = 0  # This is in Unix seconds, not a height.


class _Lease(Wire):
    id: _LeaseId
    state: Literal["active", "reclaiming", "insufficient_funds", "closed"]
    created_at: Uint64
    closed_on: Uint64 = 0
    reason: str = ""
    reclamation: _Reclamation | None = None


class _PaymentState(Wire):
    state: Literal["open", "closed", "overdrawn"]
    rate: Coin


class _Payment(Wire):
    state: _PaymentState


class Lease(NamedTuple):
    """A flat copy of a lease's entry, since thousands stay in memory while deployments are read."""

    is_live: bool
    gseq: int
    oseq: int
    created_at: int
    closed_on: int
    reason: str
    reclaim_deadline: int
    denom: str
    open_rate: Decimal | None  # The rate is None once the lease's payment has ended.


class LeaseEntry(Wire):
    lease: _Lease
    escrow_payment: _Payment

    def flat(self) -> Lease:
        lease, payment = self.lease, self.escrow_payment.state
        return Lease(
            is_live=lease.state in ("active", "reclaiming"),
            gseq=lease.id.gseq,
            oseq=lease.id.oseq,
            created_at=lease.created_at,
            closed_on=lease.closed_on,
            reason=lease.reason,
            reclaim_deadline=lease.reclamation.deadline if lease.reclamation else 0,
            denom=payment.rate.denom,
            open_rate=payment.rate.amount if payment.state == "open" else None,
        )


class Leases(Page):
    leases: list[LeaseEntry]


class _Order(Wire):
    state: str


class Orders(Page):
    orders: list[_Order]


class Balance(Wire):
    balance: Coin


class _AccountInfo(Wire):
    account_number: Uint64
    sequence: Uint64


class AccountAnswer(Wire):
    info: _AccountInfo


class _Authorization(Wire):
    type: str = Field(alias="@type")
    msg: str | None = None
    scopes: list[str] = Field(default_factory=list)
    spend_limits: list[Coin] = Field(default_factory=list)


class AuthzGrant(Wire):
    authorization: _Authorization
    expiration: AwareDatetime | None = None


class AuthzGrants(Wire):
    grants: list[AuthzGrant]


class _Allowance(Wire):
    type: str = Field(alias="@type")
    spend_limit: list[Coin] = Field(default_factory=list)
    expiration: AwareDatetime | None = None


class _FeeGrant(Wire):
    allowance: _Allowance


class FeeGrantAnswer(Wire):
    allowance: _FeeGrant


class _GasInfo(Wire):
    gas_used: Uint64


class Simulation(Wire):
    gas_info: _GasInfo


class _TxResponse(Wire):
    code: int
    codespace: str = ""
    raw_log: str = ""
    height: Uint64 = 0


class TxAnswer(Wire):
    tx_response: _TxResponse
