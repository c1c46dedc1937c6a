"""Print the helper's C header: the seccomp profile of local sandboxes, compiled by libseccomp, and shared limits."""

import struct
import tempfile

import seccomp

from stockade.linux.seccomp import profile
from stockade.model import limits

SHARED = """ARGUMENT_BYTES END_OF_INPUT_MS LATE_OUTPUT_BYTES LATE_OUTPUT_IDLE_LOOKS LATE_OUTPUT_LOOK_MS
LATE_OUTPUT_SECONDS LOG_BYTES OPEN_FILES PAUSE_SECONDS SNAPSHOT_DEPTH SNAPSHOT_ENTRIES STOP_SECONDS
STREAM_CHUNK STREAM_WINDOW""".split()

described = profile()
compiled = seccomp.SyscallFilter(seccomp.ERRNO(described["defaultErrnoRet"]))
for name in described["architectures"]:
    compiled.add_arch(getattr(seccomp.Arch, name.removeprefix("SCMP_ARCH_")))
for rule in described["syscalls"]:
    if rule.get("errnoRet") == described["defaultErrnoRet"]:  # The library refuses a rule that repeats the default.
        continue
    action = seccomp.ERRNO(rule["errnoRet"]) if "errnoRet" in rule else seccomp.ALLOW
    conditions = [
        seccomp.Arg(each["index"], seccomp.MASKED_EQ, each["value"], each["valueTwo"]) for each in rule.get("args", ())
    ]
    for name in rule["names"]:
        if seccomp.resolve_syscall(seccomp.Arch.NATIVE, name) != -1:  # Else it is newer than the library.
            compiled.add_rule(action, name, *conditions)

with tempfile.TemporaryFile() as file:
    compiled.export_bpf(file)
    file.seek(0)
    steps = ("{{{}, {}, {}, {}}}".format(*each) for each in struct.iter_unpack("HBBI", file.read()))
print(f"static const struct sock_filter FILTER[] = {{{', '.join(steps)}}};")
for name in SHARED:
    print(f"#define {name} {int(getattr(limits, name))}")
