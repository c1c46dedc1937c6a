"""The files that a sandbox can write or borrow: its disk, volumes, and folders of the host.
It follows no link that a sandbox could have made."""
