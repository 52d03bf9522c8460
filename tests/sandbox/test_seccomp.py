"""Each rule of the filter: on this machine's kernel, and for both machines against libseccomp's table of calls."""

import ctypes
import errno
import platform
import struct

import pytest

from grpo_recipes import InputError
from grpo_recipes.config.schema import Sandbox
from grpo_recipes.sandbox import runner, seccomp

pytestmark = pytest.mark.needs("libseccomp")
REFUSED = ("fork", "vfork", "clone", "memfd_create", "shmget", "msgget", "semget", "socket", "unshare")
ERRORS = dict.fromkeys(REFUSED, errno.EPERM) | dict.fromkeys(("clone3", "io_uring_setup"), errno.ENOSYS)
ALLOW, FAIL_WITH, CLONE_THREAD, X32 = 0x7FFF0000, 0x50000, 0x10000, 0x40000000


@pytest.fixture(scope="module")
def libseccomp():
    library = ctypes.CDLL("libseccomp.so.2")
    library.seccomp_arch_resolve_name.restype = ctypes.c_uint32
    return library


def numbers(libseccomp, machine):
    """By name. libseccomp gives a negative number for a call that the machine lacks."""
    arch = ctypes.c_uint32(libseccomp.seccomp_arch_resolve_name(machine.encode()))
    found = {name: libseccomp.seccomp_syscall_resolve_name_arch(arch, name.encode()) for name in ERRORS}
    return {name: number for name, number in found.items() if number >= 0}


def interpret(program, arch, number, argument=0):
    data, instructions = struct.pack("IIQQ", number, arch, 0, argument), list(struct.iter_unpack("HBBI", program))
    position = loaded = 0
    while True:
        opcode, if_true, if_false, value = instructions[position]
        position += 1
        if opcode == 0x06:
            return value
        if opcode == 0x20:
            (loaded,) = struct.unpack_from("I", data, value)
        else:
            holds = {0x15: loaded == value, 0x35: loaded >= value, 0x45: loaded & value}[opcode]
            position += if_true if holds else if_false


@pytest.mark.parametrize(("machine", "its_32_bit_form"), [("x86_64", b"x86"), ("aarch64", b"arm")])
def test_exactly_the_named_calls_fail(libseccomp, machine, its_32_bit_form):
    program, known = seccomp.compile_filter(machine), numbers(libseccomp, machine)
    arch, other = map(libseccomp.seccomp_arch_resolve_name, (machine.encode(), its_32_bit_form))
    failing = {number: result for number in range(600) if (result := interpret(program, arch, number)) != ALLOW}
    assert failing == {number: FAIL_WITH | ERRORS[name] for name, number in known.items()}
    assert interpret(program, arch, known["clone"], CLONE_THREAD | 0x100) == ALLOW
    for number in range(600):
        assert interpret(program, other, number) == interpret(program, arch, X32 | number) == FAIL_WITH | errno.EPERM


# aarch64 has only `clone`.
@pytest.mark.parametrize("name", [name for name in ERRORS if platform.machine() == "x86_64" or "fork" not in name])
def test_the_kernel_applies_each_rule(libseccomp, sandbox_kinds, name):
    number = numbers(libseccomp, platform.machine())[name]
    # Without the filter, these arguments give another error, and the two forks succeed.
    first = 0x800 if name == "clone" else -1
    call = f"ctypes.CDLL(None, use_errno=True).syscall({number}, {first}, -1, 0)"
    code = f"import ctypes; print({call}, ctypes.get_errno())"
    assert runner.Runner(Sandbox(kind="bubblewrap")).run(code).output == f"-1 {ERRORS[name]}\n"


def test_threads_still_start(sandbox_kinds):
    code = "import threading; thread = threading.Thread(target=print, args=['ran']); thread.start(); thread.join()"
    assert runner.Runner(Sandbox(kind="bubblewrap")).run(code).output == "ran\n"


def test_a_machine_without_a_filter_gets_no_bubblewrap(monkeypatch):
    monkeypatch.setattr(platform, "machine", lambda: "riscv64")
    with pytest.raises(InputError, match=r"not supported on \w+ riscv64"):
        runner.working_kind.__wrapped__("bubblewrap")
