"""Every bound and time-out, with its reason. docs/reference/limits.md lists them for users."""

KIB = 1024
MIB = 1024 * KIB
GIB = 1024 * MIB

# Policies

ADDED_POLICIES, ADDED_POLICY_CHARACTERS = 8, 32 * KIB  # Those of a preset and of options. They are a page each.
ADDED_FILES = 8  # Settings for its tools, and again for an agent, each as long as such a policy. Each costs a command.
ASKED_TOOL_SECONDS = 20  # For pip, npm, cargo, go or a credential helper to answer. A keyring can be slow to wake.
INDEX_SECONDS, INDEX_PAGE_BYTES = 4, 4 * MIB  # To learn where an index keeps its files. A start waits for that.
INDEX_DOWNLOAD_PLACES = 8  # Learned from one index. An honest one has one or two.
POLICY_BYTES = 1 * MIB  # About 20,000 rules: a larger file is not a policy.
EXCEPTIONS = 256  # Calls allowed one by one for a sandbox, and again lasting approvals. More belong in its policy.
CALLS_LEARNED = 50_000  # Distinct calls that `policy learn` and `policy replay` read.

# Approvals

ASK_SECONDS = 120.0  # To answer in, unless the rule has a `timeout`. Few clients wait longer.
ASK_SECONDS_MOST = 3600.0
QUESTIONS = 32  # Open at once, for one sandbox: what a person can still read.
CALLS_WAITING = 256  # For answers, in one sandbox.
ASKED_TEXT = 8 * KIB  # What a question keeps of a request's path, query, headers and body, each.
ASKED_BODY_MEMORY_BYTES = 64 * KIB  # A body that waits for an answer lies in memory up to this size...
ASKED_BODY_DISK_BYTES = 2 * GIB  # ...and in a file beyond it, up to this for all of one sandbox's.
ASKED_BODY_PAUSE_SECONDS = 1.0  # A body that pauses this long is a stream, and is asked about as far as it has come.
ASKED_CONNECTION_BYTES = 256 * KIB  # What a client may send before the answer, on a connection that is not intercepted.

# Git

PUSH_HEAD_BYTES = 256 * KIB  # A push's list of refs, as sent and inflated: about 2,000 of them.
PUSH_HEAD_SECONDS = 30.0  # For that list to arrive. git has it ready before it begins the request.
PUSHES = 64  # Under way at once, for one sandbox. Each keeps its list in memory.

# Model APIs, GraphQL and MCP

INSPECTED_BYTES = 32 * MIB  # A body, as sent and inflated, a WebSocket's message, or an event. Providers take no more.
INSPECTED_VALUES = 2_000_000  # The commas and opening brackets in it, which bound the memory that it is parsed into.
INSPECTED_NAME = 200  # Characters in the name of a model, a tool, a field or a key.
READ_AT_ONCE_BYTES = 512 * KIB  # A larger body is parsed in a process of its own, so that no other sandbox waits...
READ_AT_ONCE_STEPS = 10_000  # ...and so is one with more values to look at, or more characters of GraphQL.
READERS = 2  # Such processes, at once, for one worker. A sandbox has one of them at most.
READER_SECONDS = 20  # For one of them to end.
GRAPHQL_TOKENS = 100_000  # In the documents of one request. GitHub's own command sends a few hundred.
GRAPHQL_FIELDS = 5000  # Arguments and nested fields that are read of one request, for the rules that bound those.
FIELD_PATTERN = 500  # Characters in one pattern under `fields`, and steps in writing out its braces.
FIELD_PATHS = 5000  # That one entry's `fields` stands for.
INCLUDES = 20  # In one policy. Each stands for about fifty entries.
GRAPHQL_LOOKUPS = 8  # For one request, under entries with a `lookup`...
GRAPHQL_LOOKUP_SECONDS = 30.0  # ...and for the answer to each.
OPERATIONS = 1000  # Root fields, or MCP's messages, in one request.
TOOL_LIST_BYTES = 4 * MIB  # A longer answer to `tools/list` is passed on as it is. Its denied tools stay denied.
FRAMES_AT_ONCE = 4096  # That a model's WebSocket takes in one read. A client sends one or two for each call.
RATE_MOST = 100_000  # Calls in one span of a `rate`. The time of each is kept.
MODEL_CALLS = 1024  # Under way at once, for one sandbox with a budget or on one WebSocket.
MODEL_CALL_SECONDS = 3600  # A call that has not reported its usage by then is charged the most that it could use.
OUTPUT_TOKENS = 64_000  # That most, for the reply, where a request sets no limit.
LATE_USAGE_SECONDS = 10.0  # Under a budget, a reply is read on this long after its client has left, for its usage.

# A sandbox's resources, unless it asks for others

DEFAULT_MILLICPU = 2000  # Enough for a parallel build, and leaves a workstation usable.
DEFAULT_MEMORY = 4 * GIB  # Compilers and test suites fit.
DEFAULT_PIDS = 1024  # Threads count too.
DEFAULT_GVISOR_PIDS = 16384  # They are the host's threads, of which gVisor takes dozens for each busy process.
MOST_POD_PIDS = 8192  # The highest podPidsLimit that `verify` passes. A full node then uses a fifth of Linux's ids.
DEFAULT_DISK = 10 * GIB  # Sparse: it costs what is written, and its headroom.
MIN_MILLICPU = 10  # The kernel's smallest quota.
MIN_MEMORY = 16 * MIB  # The runtime itself needs about half of this to start a process.
MIN_PIDS = 16  # The runtime starts a handful of threads for each command.
MIN_GVISOR_PIDS = 256  # Enough for its kernel and a shell.
MIN_DISK = 16 * MIB  # A file system with room for its own tables and /etc.
SHARED_MEMORY = 1 * GIB  # /dev/shm. It counts as memory too.
OPEN_FILES = 16384  # For each process.
TERMINALS = 128  # Pseudo-terminals come from one pool for the whole machine.
HOST_ETC_BYTES = 64 * MIB  # Of the copy of the host's /etc, outer folders first. A desktop's takes a tenth of it.
HOST_ETC_FILE_BYTES = 2 * MIB  # A larger file there is data, and stays out.
CALLERS_PATH_CHARACTERS = 8192  # Of the PATH from which the `host` image takes the user's tools.
TOOL_PIECES = 2000  # The folders and files that are lent for those tools: each costs a mount or a copy.
TOOL_SCRIPT_BYTES = 4 * MIB  # A longer script is not checked for secrets, and stays out.
TOOL_SCRIPTS_BYTES = 16 * MIB  # Of all scripts. Their copies count against the sandbox's disk.
MASKS = 1000  # Sockets, pipes, set-id files and protected paths in one host folder: each costs a mount.

# The disk under STOCKADE_HOME

RECORDS_ROOM = 512 * MIB  # Left free by disks, volumes, images and logs: a full spool, and as much for the database.
RECORDS_INODES = 10_000  # Left free by snapshots, which take one for each file.
RESERVE_BYTES = 64 * MIB  # Held in a file, for when something else fills the disk.
RECORDS_ROOM_SHARE = 16  # On a small file system, each of the two is this fraction of it...
RECORDS_ROOM_LEAST = 4 * MIB  # ...but enough for the server to start and delete.
HEADROOM_MOST = 2 * GIB  # Allocated ahead of a disk's writers: a second at the speed of memory.
HEADROOM_IDLE = 4 * GIB  # Shared by idle disks. Many get HEADROOM_UNSLOWED each, from a quarter of what is free...
HEADROOM_LEAST = 16 * MIB  # ...but at least this...
HEADROOM_SCARCE = 4 * MIB  # ...or this, on a host that is nearly full.
HEADROOM_UNSLOWED = 256 * MIB  # With less, a writer at full speed could run out between two looks...
SLOWED_SHARE = 64  # ...so the kernel lets it get only this fraction of its headroom ahead of the loop device.
SPARE_INODES = 16384  # New files that a disk's tables have space for, at least. Each takes 256 bytes.
HEADROOM_SECONDS = 0.02  # Between two looks at the disks while the machine writes...
QUIET_DISK_SECONDS = 0.25  # ...and while it does not.
BUSY_DISK_SECONDS = 30.0  # A disk keeps a writer's headroom this long after it last grew.
LOG_BYTES_SCARCE = 64 * KIB  # In place of LOG_BYTES, once only the room for records is left.

# Connections

CONNECTIONS = 1024  # Open at once for one sandbox, and as many sockets to origins. Package managers stay far below.
CONNECTIONS_ASSURED = 32  # What a sandbox still gets when its neighbours have filled the worker.
ANONYMOUS_CONNECTIONS = 256  # At the forward proxy, before they show a credential.
ANONYMOUS_SIDECARS = 2048  # The same at a gateway's listener for sidecars, each of which opens 16 at a time.
SIDECAR_LINKS = (
    16  # For one sandbox's lookups, at one gateway. Its sidecar needs one; a broken one lingers for seconds.
)
OPENING_SECONDS = 10.0  # For a ClientHello, a TLS handshake or a request's head to arrive whole...
OPENINGS_AT_FULL_SPEED = 32  # ...with the default CPU and up to this many connections. Beyond, it grows in proportion.
IDLE_SECONDS = 300.0  # Between two requests. A response in progress has no deadline.
HALF_CLOSED_SECONDS = 15.0  # Of silence towards a client that has stopped sending: it is probably gone.
LINGER_SECONDS = 2.0  # A refused client may go on sending this long, so that a reset does not eat the refusal.
CLIENT_HELLO_BYTES = 32 * KIB  # Post-quantum key shares need about 2 KiB.
HEAD_BYTES = 64 * KIB  # A request's line and headers. Kerberos tickets are the largest in use.
RESPONSE_HEAD_BYTES = 256 * KIB  # Origins send long cookies and security policies.
HEADER_COUNT = 256  # In one message, trailers included.
READS_UNCONTENDED = 32  # Of one sandbox's connections in one round of the event loop: enough to batch the writes...
READS_CONTENDED = 1  # ...and when another sandbox of the same worker has been active too...
CONTENTION_SECONDS = 2.0  # ...for this long.
RECORD_TEXT = 1024  # Characters that a record keeps of a path or a detail.
RECORD_FACTS = 4 * KIB  # Its facts, as JSON: about 150 refs or paths. A page of records is held in memory.

# Origins

DIAL_SECONDS = 20.0  # To connect, and again for the TLS handshake.
DIAL_ADDRESSES = 8  # Tried for one name. The guard sees all of them.
IDLE_ORIGINS = 64  # Connections that one sandbox keeps for reuse.
IDLE_ORIGIN_SECONDS = 30.0  # Shorter than any NAT's memory of a quiet connection.
KEEPALIVE_SECONDS = 30  # Between TCP's probes on a quiet connection, for the same reason. Nine unanswered ones end it.
SENT_BODY_BYTES = 16 * MIB  # Copies of one sandbox's bodies that HTTP/2 origins may yet refuse to begin.
CACHED_CERTIFICATES = 128  # Certificates cached for one sandbox.
LEAF_SECONDS = 24 * 3600  # The validity of a certificate made for interception. It is replaced at half of this.

# Names

DNS_QUERY_BYTES = 1232  # One question with every EDNS option fits.
DNS_ANSWER_ADDRESSES = 8  # So that an answer fits in the smallest datagram.
DNS_ANSWER_BYTES = 8 * KIB  # Of one name's SRV, TXT or like records. Beyond it, the lookup fails.
DNS_QUERIES_PER_CONNECTION = 100  # Over TCP. Bounds the answers that a client leaves unread.
LOOKUP_THREADS = 8  # Lookups of one sandbox that are at the host's resolver at once.
LOOKUPS_WAITING = 256  # Names, and queries, of one sandbox that wait for an answer.
LOOKUP_CACHE_SECONDS = 10  # getaddrinfo hides the real TTL, so stay below any usual one.
NAMES_REMEMBERED = 4096  # Cached names, and addresses that map back to a name, for one sandbox.

# The audit trail

FOLD_SECONDS = 1.0  # Equal denials within this time become one record with a count.
POSTPONED_DENIALS = 256  # Lookups that got a stand-in address, whose record waits that long for the request's.
DENIAL_BURST = 2000  # Denials that a sandbox gets at full speed...
DENIALS_PER_SECOND = 500  # ...and the pace that it is held to after that. None is dropped.
SPOOL_HELD_BYTES = 1 * MIB  # Denials and statuses that wait in memory while the disk is full.
SPOOL_BYTES = 256 * MIB  # Records that the server has not stored yet. Beyond this, egress stops.
DRAIN_SECONDS = 0.25  # Between two looks at the spools. A read never waits for it.
RECORDS_WAITING = 10_000  # Of the server's own, for a disk that does not answer. Then further acts are refused.
LOG_LINES_WAITING = 1000  # Of the server's log, likewise. Further ones are dropped.
DRAIN_BYTES = 512 * KIB  # Stored in one transaction, so that other writers get their turn.
OPEN_REQUESTS = 100_000  # Records that still expect their status. Older ones stay without.
STATUS_WAIT_SECONDS = 2.0  # How long `audit --follow` holds a request's record back for its status.
SPOOLS_REMEMBERED = 256  # Whose open requests one server keeps in mind: far more than it has workers or gateways.
AUDIT_PAGE = 5000  # Records in one reply of the API.
SWEEP_SECONDS = 3600.0  # Between two passes of retention over the tables beside the trail. One reads every record.
ABANDONED_SPOOL_SECONDS = (
    7 * 86400.0
)  # Until a spool that nobody reports counts as gone. Without its offset it repeats.
CHECKPOINT_RECORDS = 5000  # Between two checkpoints of an exported trail. The server holds that many in memory.
EXPORTED_LINE = 4 * MIB  # Characters in a line of one: more than the largest record that a spool takes, escaped.
DENIALS_LISTED = 20  # Distinct denials that are listed when a command ends...
DENIALS_READ = 200  # ...out of this many, since all requests to a host with no rule share a line.

# Keys and certificates

ROTATION_RESUME_SECONDS = 60.0  # Between two looks for a rotation of the key that another server left unfinished.
CERTIFICATE_LOOK_SECONDS = 2.0  # Between two looks at the certificates' files.
CERTIFICATE_WARNING_SECONDS = 30 * 86400.0  # Before a certificate ends, or a quarter of its life if that is less.
CERTIFICATE_LOG_SECONDS = 86400.0  # Until the log repeats such a warning.

# Export

EXPORT_BATCH = 500  # Records in one request or write: about 4 MiB at most, which collectors take.
EXPORT_SECONDS = 30.0  # Of silence from a collector, before the batch is sent again.
EXPORT_PAUSE_SECONDS = 30.0  # The longest wait between two attempts...
EXPORT_RETRY_AFTER_SECONDS = 600.0  # ...unless the collector asks for more, up to this.
EXPORT_STATUS_SECONDS = 10.0  # How long a request's record is held back for its status. Later ones wait behind it.
EXPORT_REPLY_BYTES = 64 * KIB  # Read of a collector's answer.

# The console

CONSOLE_LINK_SECONDS = 120.0  # For a login link to be opened.
CONSOLE_SESSION_SECONDS = 12 * 3600.0  # A working day.
CONSOLE_LOGINS = 20  # Links and sessions of one user. The oldest gives way.
CONSOLE_CONNECTIONS = 128  # At its loopback listener, which every user of the machine can reach.
CONSOLE_SPAN = 50_000  # Records that one query looks at, so that none is slow however long the trail is.
CONSOLE_PAGE = 100  # Records in one reply.
CONSOLE_HOSTS = 200  # Counted by name in one span. An agent can make up any number.
CONSOLE_SEARCH = 2048  # Characters of a search: a pasted URL with all that a record keeps of its path.
CONSOLE_USES = 1000  # Pairs of a sandbox and its credentials in one reply.
CONSOLE_SANDBOXES = 100  # Listed at once.
CONSOLE_WORKSPACES = 20  # Folders listed at once. Counting what is held in one takes a process.

# Single sign-on

LOGIN_SECONDS = 12 * 3600.0  # By default: a working day. A change of a person's groups counts from their next login.
LOGINS_PER_PERSON = 50  # Tokens at once. The oldest gives way.
LOGINS_PER_WORKLOAD = 1000  # Likewise. Many jobs may be the same user.
LOGIN_STEPS_PER_SECOND = 20  # Of all strangers together, at one server. Each may cost a call to the provider.
LOGIN_STEPS_BURST = 200
LOGIN_REQUEST_BYTES = 8 * KIB  # Some providers' codes have two thousand characters.
LOGIN_REQUEST_SECONDS = 60.0  # For a step's body to arrive, and its few calls to the provider.
ISSUER_CALLS = 16  # At once. Each takes a thread.
ISSUER_SECONDS = 10.0  # For one call.
ISSUER_REPLY_BYTES = 512 * KIB  # A key set with certificates has some tens.
ISSUER_FRESH_SECONDS = 300.0  # Then the next token has the keys fetched again, so that a withdrawn one stops working.
ISSUER_STALE_SECONDS = 3600.0  # How long the keys last while their issuer is down.
ISSUER_REFETCH_SECONDS = 2.0  # Between two fetches. A stranger can ask for one, by naming an unknown key.
ISSUER_CLOCK_SECONDS = 60  # By which an issuer's clock may be ahead.
WORKLOAD_TOKEN_BYTES = 16 * KIB
WORKLOAD_TOKENS_RECORDED = 10_000  # Remembered, so that each gets one record and not one for each request.

# The API and the lifecycle

SECRET_BYTES = 16 * KIB  # It has to fit in a header.
STREAM_CHUNK = 64 * KIB  # One message of a command's input or output.
STREAM_WINDOW = 256 * KIB  # Input sent ahead of what the command has read.
OUTPUT_TAIL_BYTES = 1 * MIB  # The most that a pipe can hold.
LATE_OUTPUT_SECONDS = 2.0  # After a command has ended, for what it started, such as `tee`, to pass its output on.
LATE_OUTPUT_BYTES = 16 * MIB  # Read in that time, so that `yes &` does not flood the client.
LATE_OUTPUT_LOOK_MS = 50  # Between two looks at whether those processes are at work.
LATE_OUTPUT_IDLE_LOOKS = 5  # With no output and none at work. Then they are background processes, and are left.
END_OF_INPUT_MS = 100  # Between two looks at whether a terminal needs its end-of-file key again.
STOP_SECONDS = 5.0  # Between SIGTERM and SIGKILL.
PROGRAM_SECONDS = 120.0  # For runc, nft, find and the like. Only a hung file system takes that long.
WORKER_SECONDS = 20.0  # For a worker to answer. One that does not is replaced.
WATCHDOG_SECONDS = 0.5  # Between two looks at a sandbox that has no cgroups. Each reads all of /proc.
SCOPE_SECONDS = 10.0  # For systemd to give the server a cgroup. It then starts without one.
SERVER_START_SECONDS = 60.0  # Migrations and the adoption of sandboxes included.
LOG_BYTES = 4 * MIB  # In each of a sandbox's two log files: the current one and the one before.
LOG_BYTES_PER_SECOND = 20 * MIB  # A main command that prints faster waits, so that it cannot busy the server.
LAUNCHER_SECONDS = 1.0  # For a sandbox's launcher to fork. Then the runtime starts that command...
LAUNCHER_REST_SECONDS = 60.0  # ...and those of this long.
SPARES = 4  # Sandboxes that are built ahead of a request...
SPARES_ALIKE = 2  # ...of which this many are for the same options.
SPARE_SECONDS = 120.0  # Until one that was not used is removed.
SPARES_ROOM = 8 * GIB  # None is built with less free under STOCKADE_HOME.
LATE_REMOVALS = 8  # Deleted sandboxes whose files are removed after the answer. Further deletions wait for theirs.
COMMANDS = 256  # Running at once in one sandbox. Each holds descriptors in the server.
REQUEST_BYTES = 4 * MIB  # The body of an API request: the largest policy, even with every byte escaped.
REQUEST_VALUES = 200_000  # Keys and values in that body: the most arguments that a command can have.
REQUEST_NON_TEXTS = 2048  # Those that are not text. Only a registry login for each of many hosts comes near.
HALT_SECONDS = 0.5  # For a worker to confirm a halt. One that does not is killed, which also cuts its traffic.
TIMER_SECONDS = 0.5  # Between two looks at the idle timers.
SANDBOXES_PER_USER = 20  # For the role `user`, unless STOCKADE_MAX_SANDBOXES says otherwise.
VOLUMES_PER_USER = 50  # For the role `user`. Each is a file system of its own.
SNAPSHOTS_PER_USER = 200  # For the role `user`.
SNAPSHOT_SPACE_PER_USER = 50 * 1024 * MIB  # For the role `user`, unless STOCKADE_MAX_SNAPSHOT_SPACE says otherwise.
SNAPSHOT_ENTRIES = 1_000_000  # Files, folders and links in one snapshot. The server holds a folder's names in memory.
SNAPSHOT_DEPTH = 200  # Of folders. Each level keeps a few descriptors open, and two of Python's frames.
SNAPSHOT_NAME_BYTES = 512  # What one more hard link counts for: its entry in a folder.
SNAPSHOT_LAYERS = 128  # Of one folder, which is then copied whole again. A mount's options name them all in 4 KiB.
SNAPSHOT_SECONDS = 300.0  # To take one, for most of which its sandbox is paused.
WATCHED_FILES = 4096  # Without root, so that later snapshots need not read them. Half of a user's fewest watches.
WATCHED_FILE_LEAST = 128 * KIB  # A smaller file is read about as fast as it is looked at.
ARCHIVE_PIECE = 2 * MIB  # Of a cluster's snapshot: one row of the database, and what a server has in memory.
PAUSE_SECONDS = 10.0  # For a sandbox's processes to stand still.
FORKS = 100  # In one request.
LEASE_SECONDS = 30.0  # For a client that can reconnect to do so, before its sandboxes are deleted.
PORTS = 16  # Exposed by one sandbox, and as many of the host's that it reaches.
INBOUND_CONNECTIONS = 256  # Open at once, to all exposed ports of one sandbox.
ARGUMENT_BYTES = 1536 * KIB  # A command with its environment: three quarters of what the kernel takes.
LIST_ITEMS = 256  # Mounts, volumes, labels, secrets or hosts in one request.
CREDENTIALS_PER_USER = 200  # For the role `user`.
IMAGES_PER_USER = 50  # For the role `user`.
RESULT_BYTES = 16 * MIB  # Of each stream, in the result of the SDK's `exec`, unless it asks for another bound.
BUILD_SECONDS = 3600.0  # For the command of a build or of `--setup`.
BUILD_NAMES = 1_000_000  # The files and folders that one build adds. Their bytes are bounded by its `--disk`.
BUILD_MESSAGES = 16  # Pieces of a build's output that wait for its client. Then the command waits.
BUILD_LINE_CHARACTERS = 8192  # A longer line of that output is shown in parts.
IMAGE_DEPTH = 128  # Of folders, in what a build keeps and in what images share: each level holds descriptors open.
PULL_SECONDS = 3600.0  # For each step of fetching and unpacking an image.
WORKERS = 16  # At most, and no more than there are cores.

# Terminals

REPLAY_BYTES = 512 * KIB  # Of a lasting command's output, for the next terminal: many screens, and quick to send.
SEQUENCE_BYTES = 256  # Kept of an escape sequence that is not finished yet. Those that set a mode are far shorter.
KEYBOARD_MODES = 8  # On each screen's stack of kitty's keyboard protocol, as in kitty itself.
REDRAW_SECONDS = 0.2  # For a program to notice a narrower terminal, which makes it draw anew, before it is undone.
STALLED_SECONDS = 3.0  # That a lasting command waits for a terminal which takes nothing. Then it goes on without.
LASTING_BYTES_PER_SECOND = 4 * MIB  # A lasting command that prints faster waits, so that it cannot busy the server...
LASTING_PIECE_BYTES = 4 * KIB  # ...for which a smaller piece counts as this much...
LASTING_CPU_SHARE = 20  # ...and following its modes takes at most this fraction of the server's time.
ENDED_TERMINALS = 256  # Lasting commands whose end one server remembers, for `attach`.
DENIAL_LOOK_SECONDS = 1.0  # Between two looks for denials to tell a terminal of...
DENIALS_LOOKED_AT = 100  # ...each of which reads the latest so many.
NOTIFICATION_SECONDS = 4.0  # Between two notifications of denials. Those of approvals may come twice as often.
NOTIFICATION_CHARACTERS = 400
HOSTS_TOLD = 100  # Denied hosts of which one command's user is told. An agent can make up any number.
SUGGESTED_CHARACTERS = 200  # Of the call in a suggested `stockade allow`: what a person still reads before running it.

# The command and the SDK

CONNECT_SECONDS = 10.0  # To each address of a remote server.
QUIET_SECONDS = 5.0  # Of silence on a connection, before the server is asked on another whether it is alive...
PROBE_SECONDS = 15.0  # ...and for its answer. A busy server takes far less, so one that misses this is frozen.
HALT_SAVE_SECONDS = 8.0  # For the database to take a halt. Then the caller is told that it has not...
HALT_LOCAL_SECONDS = 10.0  # ...and after this long, `halt` cuts the traffic without the local server...
HALT_REMOTE_SECONDS = 25.0  # ...or says that a remote one has not confirmed.

# Agent frameworks

TOOL_SECONDS = 120  # For a model's command that names no time-out.
MCP_SECONDS = 3600  # The longest time-out that a model may name.
MCP_TEXT = 32 * KIB  # Of a command's output or a file in one answer: about 8,000 tokens.
MCP_FILE_BYTES = 16 * MIB  # The largest file that a model can page through.
DEEPAGENTS_OUTPUT_BYTES = 4 * MIB  # Its file tools print up to 500 KiB, which JSON's escapes can make six times that.
INSPECT_SANDBOXES = 16  # At once, unless `--max-sandboxes` says otherwise. It fits in a user's quota.
PYDANTIC_AI_LISTING_BYTES = 16 * MIB  # All that one look at files may print: a folder of about 100,000 entries.
OPENAI_UNREAD_BYTES = 1 * MIB  # A running command's output between two looks of the model. The SDK lets 64 run.
OPENAI_SNAPSHOT_BYTES = 2048 * MIB  # The archive of a session's files, which lies on the caller's disk.
TOOL_COMPLAINT_BYTES = 8 * KIB  # What `tar` says of a failure. It names a path, of up to 4 KiB, before the cause.

# HTTP/2

STREAMS_PER_CONNECTION = 128  # Clients assume 100 until they are told.
STREAMS = 1024  # Open at once, for one sandbox.
STREAM_WINDOW_START = 256 * KIB  # What a stream's sender may have in flight...
STREAM_WINDOW_MOST = 4 * MIB  # ...and what that grows to while its reader keeps up: 80 MB/s at 50 ms.
WINDOW_GROWTH = 64 * MIB  # For all the streams of one sandbox together.
STREAM_BUFFER = 64 * KIB  # Waiting for a slow reader, before the stream's source is held back.
CONTROL_BYTES = 256 * KIB  # Acknowledgements that a peer leaves unread, before we stop reading it.
STREAMS_PER_ORIGIN_CONNECTION = 900  # Then we change connections, before nginx does so at 1,000.
TIME_SLICE_SECONDS = 0.002  # Of one connection's frames, before others get the event loop.

# Credentials

SCRUBBED_LENGTH = 6  # A shorter value turns up in responses by chance.
FORMER_VALUES = (
    128  # Of one credential, that are still scrubbed. Each goes into the grant of every sandbox that had it.
)
GATHERED_BYTES = 256 * KIB  # A response up to this size is scrubbed whole, and keeps an exact length...
GATHERED_SECONDS = 0.1  # ...unless it is this slow to arrive.
INFLATED_BYTES = 256 * KIB  # Decompressed in one step.
LARGE_DECODERS = 8  # Brotli and zstd responses that one sandbox has scrubbed at once. Each takes up to 16 MiB.
MESSAGE_BYTES = 4 * MIB  # A compressed gRPC message, before and after. It is gRPC's own default.
HELD_BODY_BYTES = 64 * MIB  # In memory for AWS signatures, inspectors and answers, for one sandbox at once.
ISSUED_TOKENS = 8192  # That origins have issued to one sandbox. Git LFS takes a few hundred in each batch.
TOKEN_BODY_BYTES = 2 * MIB  # Of the responses that are being searched for those, for one sandbox at once.
RENEWAL_SECONDS = 30.0  # For a token endpoint or a command to answer.
RENEWAL_BYTES = 64 * KIB  # Its answer.
RENEWAL_PAUSE_SECONDS = 2.0  # After a renewal, good or bad: an agent cannot cause them any faster.
RENEWAL_MARGIN_SECONDS = 60.0  # A value is renewed this long before it expires, or at four fifths of its life.
TEMPLATE_BYTES = 64 * KIB  # Of a login file.

# Several replicas

DATABASE_SECONDS = 5.0  # For PostgreSQL to take a connection, or to acknowledge what was sent.
LOOK_SECONDS = 0.2  # Between a server's looks for changes that another has made.
BEAT_SECONDS = 1.0  # Between a server's signs of life, to the database and then to each gateway.
GRANT_SECONDS = 5.0  # A gateway serves a server's sandboxes this long after its last sign of life.
CATCH_UP_SECONDS = 60.0  # For a server to put a change in force for all its sandboxes. Then it gives no more signs.
FENCE_SECONDS = 6.0  # A server that has not reached the database for this long starts afresh...
REPLICA_SECONDS = 10.0  # ...and after this long, the others take over its sandboxes.
KEPT_LOG_BYTES = 1 * MIB  # Of a stopped sandbox's log, which lies in the database.
KUBERNETES_SECONDS = 30.0  # For the API server to answer, or a command in a pod to start.
POD_SECONDS = 900.0  # For a pod to start, the pull of its image included.
WARM_PODS_STARTING = 8  # Of one server's warm pool at once, so that a large one does not delay users' own pods.
WARM_POD_RETRY_SECONDS = (1.0, 60.0)  # After one did not start, or ended while it waited: at first, and at most.

# Workspaces

WRITTEN_FILE_BYTES = 1 * GIB  # Of one file that is written back. Holes count, since they would be written as zeros.
WRITTEN_BYTES = 8 * GIB  # By which one sandbox's write-backs can grow its folder.
NEW_FILES = 100_000  # Files, folders and links that one sandbox can add to its folder.
PATH_BYTES = 2048  # Of a path that is written back, so that the host's tools can still reach it.
JOURNAL_BYTES = 4 * GIB  # Of old contents, for one folder. Older runs make room for newer ones.
JOURNAL_SECONDS = 30 * 86400.0  # A run's journal and its held changes are kept this long after its end.
SPARE_COPIES = 8  # Copies that no sandbox uses, of all folders together.
SPARE_COPIES_ROOM = 2 * GIB  # They only save time, so none is kept with less than this free...
SPARE_COPIES_ROOM_SHARE = 4  # ...or this fraction of a small file system.
LENT_BYTES = 128 * MIB  # An untracked file, or an ignored folder, of this size is lent and not copied...
LENT_FILES = 10_000  # ...as is a folder with this many files.
LENT_PATHS = 200  # Each is a mount. Further ones are copied.
SEARCHED_BYTES = 1 * MIB  # A file up to this size is searched for secrets. A larger secret file is left out.
PATCH_BYTES = 1 * MIB  # Of a file whose change is shown line by line...
DIFF_BYTES = 16 * MIB  # ...and of all the lines in one answer.
NEW_REPOSITORIES = 100  # That one sandbox can add to its folder.
REFS = 100_000  # Of a repository in a sandbox.
REF_CHANGES = 1000  # In one round. Each has its commits searched.
GIT_FILE_BYTES = 256 * MIB  # Of an index or a list of packed refs.
GIT_OBJECT_BYTES = 2 * GIB  # Of the objects that one sandbox adds to a repository.
GIT_MEMORY = 4 * GIB  # For a git process that unpacks a sandbox's objects...
GIT_SECONDS = 300  # ...and its time.

# Workspaces on a client's machine

MIRRORED_LISTING_BYTES = 128 * MIB  # Of the listing of a sandbox's folder: about a million paths.
MIRRORED_FILES = 3 * NEW_FILES  # That a sandbox can add to the client's copy, git's objects included...
MIRRORED_BYTES = WRITTEN_BYTES + GIT_OBJECT_BYTES  # ...and their size. The rest waits in the sandbox.
MIRROR_SILENT_SECONDS = 120.0  # That a sandbox may take to answer...
MIRROR_LEAST_RATE = 16 * KIB  # ...and the bytes that earn it one second more.
UNCOLLECTED_SECONDS = 86400.0  # That a timer or a lost lease waits for a client to fetch a sandbox's changes.
REPORTED_EVENTS = 50  # In one report for the audit trail...
REPORTED_PATHS = 50  # ...and the paths that each of them names.
UNREPORTED_EVENTS = 1000  # That a client keeps while its server is out of reach. Then the oldest are dropped.
