"""Copies the host's /etc, without its secrets, into a layer of the `host` image.

A copy and not a view: a secret that the host writes later never shows in a sandbox that runs.
"""

import contextlib
import fnmatch
import os
import re
import stat
from collections.abc import Callable
from pathlib import Path

from stockade.drivers.local.images import secret_text
from stockade.drivers.local.images.layers import Stamps, stamp
from stockade.model import limits
from stockade.workspace.secrets import table
from stockade.workspace.tree import Tree
from stockade.workspace.versions import Changed


def _any_of(patterns: str) -> re.Pattern[str]:
    """Each is a path in /etc, in which * also matches a slash."""
    return re.compile("|".join(map(fnmatch.translate, patterns.split())))


_LEFT_OUT = _any_of(
    # Who and what the machine is. The sandbox has its own accounts, names and roots.
    """
    passwd* group* shadow* gshadow* subuid* subgid* sudo* doas* security pam.* polkit-1 machine-id machine-info hostid
    hostname hosts hosts.* resolv* nsswitch.conf mtab fstab* crypttab exports* auto.* aliases* mailname motd* issue*
    ssl/certs ssl/private ssl/*.pem pki/ca-trust pki/java pki/nssdb pki/trust pki/tls/certs pki/tls/cert.pem
    pki/*private pki/entitlement pki/consumer ca-certificates* ld.so.preload skel .*
    """
    # Logins for mirrors, proxies and remotes, and what shells export. Their addresses would not work inside either.
    """
    apt yum* dnf zypp pacman* apk portage nix pip.conf xdg/pip uv npmrc yarnrc* gemrc conda *condarc gitconfig wgetrc
    *curlrc maven/settings* gradle subversion mercurial ssh environment* profile profile.d bash.bashrc bashrc zsh
    zshenv zshrc zprofile csh* fish default sysconfig conf.d odbc.ini */policies
    """
    # Services, of which none runs inside, and whose files hold secrets in forms of their own.
    """
    systemd init init.d rc*.d rc.local runit sv supervisor* cron* anacrontab logrotate* rsyslog* audit apparmor* selinux
    udev grub* NetworkManager netplan network wpa_supplicant ppp openvpn wireguard ipsec* swanctl tailscale dhcp
    iptables nftables* ufw firewalld docker containerd containers cni kubernetes rancher libvirt cloud ceph iscsi
    sssd krb5* ldap openldap samba cups postfix exim* dovecot mail snmp bind letsencrypt nginx apache2 httpd caddy
    haproxy squid postgresql mysql my.cnf* redis* mongo* rabbitmq grafana prometheus gitlab* vault* consul* nomad*
    ansible salt puppet* chef stockade
    """
    # Telling names, and the earlier versions of any file above.
    """
    *secret* *credential* *passw* *token *tokens *token.* *.key *keytab *.bak *.old *.orig *~ *.dpkg-* *.rpm* *.ucf-*
    """
)
# No login belongs in these, and programs fail without them, so their text is not judged.
_AS_THEY_ARE = _any_of(
    """
    ld.so.cache localtime protocols services mime.types magic terminfo/* fonts/* inputrc groff/* vim/* R/Makeconf
    java*/security/* java*/jfr/* ssl/openssl.cnf pki/tls/openssl.cnf crypto-policies/* xml/* sgml/* ImageMagick-*/*
    texmf/* matplotlibrc apt/*.gpg apt/*.asc
    """
)
# What a build has besides: where apt's packages come from, without logins or proxies, and which roots it trusts.
_FOR_BUILDS = _any_of(
    """
    apt apt/sources.list* apt/preferences* apt/trusted.gpg* apt/keyrings* apt/mirrors* ca-certificates.conf
    """
)
_BLOCK = 4096  # What a name costs, at least.


def copy_for_builds(layer: Path) -> Stamps:
    """Unlike `copy`, it fills a layer of the whole root folder."""
    (layer / "etc").mkdir()
    return copy(layer / "etc", _is_left_out_of_builds)


def _is_left_out_of_builds(path: str) -> object:
    return not _FOR_BUILDS.match(path) and (_LEFT_OUT.match(path) or path.startswith("apt/"))


def copy(layer: Path, is_left_out: Callable[[str], object] = _LEFT_OUT.match) -> Stamps:
    """Only what every user of the machine may read."""
    stamps, pending, room = {}, [""], limits.HOST_ETC_BYTES
    with contextlib.closing(Tree("/etc")) as tree:
        while pending and room > 0:
            folder = pending.pop(0)
            with contextlib.suppress(Changed, PermissionError):
                stamps[f"/etc/{folder}"] = stamp(os.fstat(tree.folder(folder)))
                for path in (os.path.join(folder, name) for name in sorted(tree.names(folder))):
                    if room <= 0 or is_left_out(path) or (found := tree.look(path)) is None:
                        continue
                    room -= _BLOCK
                    if stat.S_ISLNK(found.st_mode):  # It leads to what the sandbox has there.
                        (layer / path).symlink_to(os.readlink(os.path.basename(path), dir_fd=tree.folder(folder)))
                        continue
                    stamps[f"/etc/{path}"] = stamp(found)
                    if stat.S_ISDIR(found.st_mode) and found.st_mode & 0o005 == 0o005:
                        (layer / path).mkdir()
                        pending.append(path)
                    elif stat.S_ISREG(found.st_mode) and (content := _entering(tree, path)) is not None:
                        (layer / path).write_bytes(content)
                        (layer / path).chmod(found.st_mode & 0o755)
                        # Python and fontconfig compare these times with those in their caches.
                        os.utime(layer / path, ns=(found.st_atime_ns, found.st_mtime_ns))
                        room -= len(content)
    return stamps


def _entering(tree: Tree, path: str) -> bytes | None:
    try:
        descriptor, found = tree.open(path)
    except (Changed, PermissionError):
        return None
    with open(descriptor, "rb") as file:
        if not found.st_mode & stat.S_IROTH or found.st_size > limits.HOST_ETC_FILE_BYTES:
            return None
        content = file.read(found.st_size)
    if table.format_of(f"/etc/{path}") not in (None, table.Format.IF_SHAPED) or table.is_key(content):
        return None
    return content if _AS_THEY_ARE.match(path) else secret_text.settings_without_secrets(content)
