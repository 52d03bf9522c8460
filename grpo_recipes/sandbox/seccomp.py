"""The seccomp filter that bubblewrap installs: a program may start threads, but no process, socket or namespace.

libseccomp could compile these rules, but its own Python bindings are not on PyPI, and pyseccomp (last released in
2021) needs the system's libseccomp too. This way the sandbox needs only `bwrap`, and never lacks its filter.
"""

import errno
import struct

MACHINES = ("x86_64", "aarch64")
# Each pair has the numbers on those two machines. aarch64 has no fork or vfork.
_AUDIT_ARCH = (0xC000003E, 0xC00000B7)
_CLONE = (56, 220)
_REFUSED = {
    # These start a process. RLIMIT_NPROC cannot serve, because it does not bind root.
    "fork": (57, None),
    "vfork": (58, None),
    # These hold memory that no limit counts.
    "memfd_create": (319, 279),
    "shmget": (29, 194),
    "msgget": (68, 186),
    "semget": (64, 190),
    "socket": (41, 198),
    "unshare": (272, 97),
}
# A filter cannot read their arguments. Told that clone3 does not exist, the C library falls back to clone.
_HIDDEN = {"io_uring_setup": 425, "clone3": 435}
_FIRST_X32_CALL, _CLONE_THREAD = 0x40000000, 0x10000

# Classic BPF's opcodes, the offsets in `struct seccomp_data`, and the filter's return values.
_LOAD, _IF_EQUAL, _IF_AT_LEAST, _IF_BITS_SET, _RETURN = 0x20, 0x15, 0x35, 0x45, 0x06
_NUMBER, _ARCH, _FIRST_ARGUMENT = 0, 4, 16
_ALLOW, _FAIL_WITH = 0x7FFF0000, 0x50000


def compile_filter(machine: str) -> bytes:
    column = MACHINES.index(machine)
    refuse, hide = (_instruction(_RETURN, _FAIL_WITH | code) for code in (errno.EPERM, errno.ENOSYS))
    refused = [pair[column] for pair in _REFUSED.values()]
    threads_only = _instruction(_LOAD, _FIRST_ARGUMENT) + _unless(_IF_BITS_SET, _CLONE_THREAD, refuse)
    program = [
        # The 32-bit interfaces number their calls differently, so they are refused whole.
        _instruction(_LOAD, _ARCH),
        _unless(_IF_EQUAL, _AUDIT_ARCH[column], refuse),
        _instruction(_LOAD, _NUMBER),
        _when(_IF_AT_LEAST, _FIRST_X32_CALL, refuse),
        *(_when(_IF_EQUAL, number, refuse) for number in refused if number),
        *(_when(_IF_EQUAL, number, hide) for number in _HIDDEN.values()),
        _when(_IF_EQUAL, _CLONE[column], threads_only),
        _instruction(_RETURN, _ALLOW),
    ]
    return b"".join(program)


def _when(test: int, value: int, body: bytes) -> bytes:
    return _instruction(test, value, skip_if_false=len(body) // 8) + body


def _unless(test: int, value: int, body: bytes) -> bytes:
    return _instruction(test, value, skip_if_true=len(body) // 8) + body


def _instruction(opcode: int, value: int, skip_if_true: int = 0, skip_if_false: int = 0) -> bytes:
    """A `struct sock_filter`, of 8 bytes."""
    return struct.pack("HBBI", opcode, skip_if_true, skip_if_false, value)
