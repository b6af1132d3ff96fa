"""An approval is valid for one callee."""

import functools
import gc
import subprocess
import sys
import textwrap

import pytest

from proposals import Agent, NotRun
from proposals.client.callees import get_callee_name

pytestmark = pytest.mark.slow


@pytest.fixture
def guard(signoff_owner):
    with Agent() as agent:
        yield agent.guard(timeout=0)


def drop(table):
    return table


def bind_environment(function, environment):
    @functools.wraps(function)
    def wrapper(table):
        return function(f"{environment}.{table}")

    return wrapper


class Database:
    def drop(self, table):
        return self


def create_closures(guard):
    def create_function(environment):
        return guard(lambda table: environment)

    return create_function("staging"), create_function("production")


def create_lambdas(guard):
    return guard(lambda table: "staging"), guard(lambda table: "production")


def create_wrappers(guard):
    return guard(bind_environment(drop, "staging")), guard(bind_environment(drop, "production"))


def create_bound_methods(guard):
    return guard(Database().drop), guard(Database().drop)


def create_equal_instances(guard):
    class Store:
        __slots__ = ()

        def __eq__(self, other):
            return True

        @guard
        def drop(this, table):
            return this

    return Store().drop, Store().drop


def create_variadic_methods(guard):
    class Store:
        @guard
        def drop(*arguments):
            return arguments

    return Store().drop, Store().drop


def create_class_methods(guard):
    class Base:
        @classmethod
        @guard
        def drop(model, table):
            return model

    class Users(Base): ...

    return Base.drop, Users.drop


def create_static_methods(guard):
    def create_class():
        class Store:
            @staticmethod
            @guard
            def drop(self):
                return self

        return Store

    return create_class().drop, create_class()().drop


@pytest.mark.parametrize(
    "create_callees",
    [
        create_closures,
        create_lambdas,
        create_wrappers,
        create_bound_methods,
        create_equal_instances,
        create_variadic_methods,
        create_class_methods,
        create_static_methods,
    ],
)
def test_approval_runs_only_its_own_callee(guard, signoff_owner, create_callees):
    approved_callee, other_callee = create_callees(guard)
    approved_callee("orders")
    signoff_owner.approve(request_id := signoff_owner.next_request())
    assert "orders" in str(signoff_owner.show(request_id)["payload"])
    assert isinstance(other_callee("orders"), NotRun)
    assert signoff_owner.status(request_id) == "approved"
    assert not isinstance(approved_callee("orders"), NotRun)
    assert signoff_owner.status(request_id) == "applied"


def test_instance_at_a_reused_address_has_no_approval(guard, signoff_owner):
    class Store:
        # An unusual size, so that no other object reuses the freed block.
        __slots__ = ("__weakref__", *(f"field_{index}" for index in range(53)))

        @guard
        def drop(self, table):
            pytest.fail("the guarded function ran without an approval")

    store = Store()
    store.drop("orders")
    signoff_owner.approve(signoff_owner.next_request())
    gc.collect()
    address = id(store)
    del store
    (successor,) = (candidate for candidate in [Store() for _ in range(100_000)] if id(candidate) == address)
    assert isinstance(successor.drop("orders"), NotRun)


SCRIPT = """
import functools, sys
from proposals import Agent

guard = Agent().guard(timeout=0)

def log_calls(function):
    return functools.wraps(function)(lambda *args: function(*args))

def create_function(environment):
    def delete(number):
        return environment
    return delete

{definition}
print(bool(delete(7)))
"""
FUNCTION = "@guard\ndef delete(number): return 'deleted'"


def run_python(directory, *arguments):
    command = [sys.executable, *arguments]
    return (
        subprocess.run(command, cwd=directory, stdout=subprocess.PIPE, text=True, check=True).stdout.strip() == "True"
    )


@pytest.mark.parametrize(
    ("definition", "survives_restart"),
    [
        (FUNCTION, True),
        ("@log_calls\n@guard\n@log_calls\ndef delete(number): return 'deleted'", True),
        (f"class A:\n    @staticmethod\n{textwrap.indent(FUNCTION, '    ')}\ndelete = A.delete", True),
        (
            "class A:\n    @classmethod\n    @guard\n    def delete(cls, n): return 1\n"
            "class B(A): ...\ndelete = B.delete",
            True,
        ),
        ("class A:\n    @guard\n    def delete(self, n): return 1\ndelete = A().delete", False),
        ("delete = guard(create_function(sys.argv[-1]))", False),
        (f"{FUNCTION}\nshadowed = delete\n{FUNCTION}\nprint(bool(shadowed(7))); sys.exit()", False),
    ],
    ids=["function", "wrapped", "staticmethod", "classmethod", "instance", "closure", "shadowed"],
)
def test_restarted_process_joins_only_if_the_name_identifies_the_callee(
    signoff_owner, tmp_path, definition, survives_restart
):
    (tmp_path / "job.py").write_text(SCRIPT.format(definition=definition))
    assert not run_python(tmp_path, "job.py")
    signoff_owner.approve(signoff_owner.next_request())
    assert run_python(tmp_path, "job.py") is survives_restart


@pytest.mark.parametrize("mode", ["script", "import", "module", "command"])
def test_same_named_function_in_another_module_has_no_approval(signoff_owner, tmp_path, mode):
    source = SCRIPT.format(definition=FUNCTION)

    def run_program(name):
        (tmp_path / name).mkdir(exist_ok=True)
        (tmp_path / name / "job.py").write_text(source)
        arguments = {
            "script": [f"{name}/job.py"],
            "import": ["-c", f"import {name}.job"],
            "module": ["-m", f"{name}.job"],
            "command": ["-c", f"{source}# {name}"],
        }
        return run_python(tmp_path, *arguments[mode])

    run_program("drafts")
    signoff_owner.approve(request_id := signoff_owner.next_request())
    expected = {"script": f"{tmp_path}/drafts/job.py:delete", "command": "command-"}.get(mode, "drafts.job:delete")
    assert signoff_owner.show(request_id)["tool"].startswith(expected)
    assert run_program("users") is False
    assert run_program("drafts") is True


production = Database()


def test_title_names_a_global_instance(guard, signoff_owner):
    guard(production.drop)("orders")
    assert signoff_owner.show(signoff_owner.next_request())["what"] == 'Call production.drop {"table": "orders"}'


@pytest.mark.parametrize("parent", ["projects", "p" * 200], ids=["short_path", "long_path"])
def test_modules_with_one_import_name_are_distinguished_by_file(signoff_owner, tmp_path, parent):
    staging_directory, production_directory = tmp_path / parent / "staging", tmp_path / parent / "production"
    for directory in (staging_directory, production_directory):
        directory.mkdir(parents=True)
        (directory / "db.py").write_text(SCRIPT.format(definition=FUNCTION))
    run_python(staging_directory, "-c", "import db")
    signoff_owner.approve(request_id := signoff_owner.next_request())
    assert signoff_owner.show(request_id)["tool"].startswith("db:delete ")
    assert not run_python(production_directory, "-c", "import db")
    assert run_python(staging_directory, "-c", "import db")


@pytest.mark.parametrize(
    ("function", "expected"),
    [(textwrap.dedent, "textwrap:dedent"), (pytest.approx, f"{pytest.approx.__module__}:approx")],
)
def test_installed_module_is_named_without_its_file(function, expected):
    assert get_callee_name(function) == expected
