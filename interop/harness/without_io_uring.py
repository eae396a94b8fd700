"""Runs a command under a seccomp filter that denies io_uring, as Docker's default profile does.

usage: without_io_uring.py COMMAND [ARG]...
"""

import ctypes
import errno
import os
import struct
import sys

# io_uring_setup, io_uring_enter and io_uring_register, on x86-64 and on 64-bit Arm.
_FIRST_CALL, _LAST_CALL = 425, 427
_LOAD_WORD, _JUMP_IF_AT_LEAST, _JUMP_IF_ABOVE, _RETURN = 0x20, 0x35, 0x25, 0x06
_ALLOW, _FAIL = 0x7FFF0000, 0x00050000
_SET_SECCOMP, _SET_NO_NEW_PRIVILEGES, _FILTER_MODE = 22, 38, 2

# Each has its code, how many to skip if true and if false, and its operand.
_INSTRUCTIONS = (
    (_LOAD_WORD, 0, 0, 0),
    (_JUMP_IF_AT_LEAST, 0, 2, _FIRST_CALL),
    (_JUMP_IF_ABOVE, 1, 0, _LAST_CALL),
    (_RETURN, 0, 0, _FAIL | errno.EPERM),
    (_RETURN, 0, 0, _ALLOW),
)


def _prctl(*arguments: int) -> None:
    if ctypes.CDLL(None, use_errno=True).prctl(*map(ctypes.c_ulong, arguments)) != 0:
        raise OSError(ctypes.get_errno(), "prctl failed")


def main() -> None:
    code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *it) for it in _INSTRUCTIONS))
    header = struct.pack("HP", len(_INSTRUCTIONS), ctypes.addressof(code))
    program = ctypes.create_string_buffer(header)
    _prctl(_SET_NO_NEW_PRIVILEGES, 1, 0, 0, 0)
    _prctl(_SET_SECCOMP, _FILTER_MODE, ctypes.addressof(program), 0, 0)
    os.execvp(sys.argv[1], sys.argv[1:])


if __name__ == "__main__":
    main()
