"""Pydantic models of the response fields that signoff reads, shared by Gitea and GitHub."""

from typing import Annotated, Any

from pydantic import AliasChoices, AwareDatetime, BaseModel, BeforeValidator, Field

from feedback.tracker.snapshot import Actor

Text = Annotated[str, BeforeValidator(lambda text: text or "")]


class ErrorDetail(BaseModel):
    field: Text = ""
    code: Text = ""
    message: Text = ""


class Error(BaseModel):
    message: str
    errors: list[ErrorDetail | str] | None = None

    @property
    def text(self) -> str:
        """The message and its details. GitHub's validation message is generic, and the cause is in `errors`."""
        causes = (
            error if isinstance(error, str) else f"{error.field} {error.message or error.code}".strip()
            for error in self.errors or ()
        )
        return ": ".join([self.message, *causes])


class App(BaseModel):
    slug: str = Field(pattern=r"^[\w-]+$")


class ResourceId(BaseModel):
    id: int


class Token(BaseModel):
    token: str = Field(pattern=r"^[!-~]+$")


class User(BaseModel):
    id: int
    login: str
    type: str = "User"


class Permissions(BaseModel):
    push: bool
    triage: bool = False


class Collaborator(User):
    permissions: Permissions | None = None  # absent on Gitea, which lists only users with write access
    role_name: str = "read"

    @property
    def can_write(self) -> bool:
        """Whether the user may be able to modify issues. The triage role can, and a custom role might."""
        return not self.permissions or self.permissions.push or self.permissions.triage or self.role_name != "read"


class Team(BaseModel):
    """A team of a Gitea organisation."""

    id: int
    permission: str
    units_map: dict[str, str] | None = None

    @property
    def can_write(self) -> bool:
        return not {self.permission, *(self.units_map or {}).values()} <= {"none", "read"}


class OrganizationPermissions(BaseModel):
    is_owner: bool


class Repository(BaseModel):
    id: int
    private: bool
    visibility: str = "private"  # GitHub also sets `private` for a repository visible to a whole enterprise
    has_issues: bool
    archived: bool


class Label(BaseModel):
    id: int | None = None  # GitHub's timeline gives only the name
    name: str


class Issue(BaseModel):
    number: int
    html_url: str
    title: str
    body: Text = ""
    state: str
    state_reason: str | None = None
    user: User | None
    labels: Annotated[list[Label], BeforeValidator(lambda labels: labels or [])]
    assignees: list[User] | None = None
    comments: int
    pull_request: Any = None
    created_at: AwareDatetime
    updated_at: AwareDatetime
    closed_at: AwareDatetime | None


class TimelineEntry(BaseModel):
    """A comment, or any other item of an issue's timeline."""

    id: int | None = None
    kind: str = Field(default="comment", validation_alias=AliasChoices("event", "type"))
    user: User | None = Field(default=None, validation_alias=AliasChoices("user", "actor"))
    body: Text = ""
    label: Label | None = None
    performed_via_github_app: Any = None
    created_at: AwareDatetime | None = None
    updated_at: AwareDatetime | None = None

    @property
    def is_comment(self) -> bool:
        return self.kind in ("comment", "commented")

    @property
    def actor(self) -> Actor:
        if self.user is None or self.user.id <= 0:  # Gitea's placeholder for a deleted user, or its automation user
            return Actor(None)
        bot = self.user.type == "Bot" or self.performed_via_github_app is not None
        return Actor(str(self.user.id), self.user.login, bot=bot)


class StandaloneComment(TimelineEntry):
    """A comment that is read outside its issue's timeline."""

    id: int
    html_url: str
    created_at: AwareDatetime
    updated_at: AwareDatetime
