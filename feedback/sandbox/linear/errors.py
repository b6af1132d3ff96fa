"""Linear's API errors, with their messages and codes."""

from typing import Any

from proposals.errors import SignoffError


class SandboxError(SignoffError):
    """A rejected operation. `Person` methods raise it, and the API returns its `body` as a GraphQL error."""

    def __init__(
        self,
        message: str,
        detail: str | None = None,
        *,
        kind: str = "invalid input",
        code: str = "INPUT_ERROR",
        status: int = 400,
        **extra: Any,
    ) -> None:
        super().__init__(f"{message}: {detail}" if detail else message)
        self.status = status
        self.body: dict[str, Any] = {
            "message": message,
            "extensions": {
                "type": kind,
                "code": code,
                "statusCode": status,
                "userError": True,
                "userPresentableMessage": detail or message,
                **extra,
            },
        }


def build_not_found_error(entity: str) -> SandboxError:
    return SandboxError(f"Entity not found: {entity}", f"Could not find referenced {entity}.")


def build_argument_error(name: str, value: object, constraint: str) -> SandboxError:
    validation_error = {"property": name, "value": value, "constraints": {"isValid": constraint}}
    return SandboxError(
        "Argument Validation Error", constraint, code="INVALID_INPUT", validationErrors=[validation_error]
    )


def build_duplicate_id_error(entity: str, id: str) -> SandboxError:
    return SandboxError(f"conflict on insert of {entity}", f"Entity {entity} with id {id} already exists.")


def build_forbidden_error(detail: str) -> SandboxError:
    return SandboxError("Forbidden", detail, kind="forbidden", code="FORBIDDEN", status=403)


def build_rate_limit_error(limit: int) -> SandboxError:
    result = {"allowed": False, "requested": 1, "remaining": 0, "duration": 3_600_000, "limit": limit}
    return SandboxError(
        f"Rate limit exceeded. The allowance is {limit} an hour.",
        kind="ratelimited",
        code="RATELIMITED",
        status=429,
        meta={"rateLimitResult": result},
    )
