# shellcheck shell=bash
# A real sshd on loopback, with throwaway keys and users that exist only in its mount namespace:
# root, admin (who has sudo) and guest (who has not). Load helpers and devices first.

# Unpacked, because installing it would open the machine's port 22.
unpack_sshd() {
    local package
    cd "$1" && apt-get -qq update || return
    # shellcheck disable=SC2046 # one package a word
    apt-get -qq -o APT::Sandbox::User=root download openssh-server $(apt-get install --simulate --no-install-recommends \
        openssh-server | awk '$1 == "Inst" && $2 ~ /^lib/ { print $2 }') || return
    for package in *.deb; do dpkg -x "$package" . && rm "$package" || return; done
}

make_users() {
    local name id=61000
    echo "root:*:0:0::$DEVICE/root:/bin/bash" >"$DEVICE/passwd"
    echo "sshd:*:$id:$id::/:/bin/false" >>"$DEVICE/passwd"
    mkdir "$DEVICE/root"
    for name in admin guest; do
        echo "$name:*:$((++id)):$id::$DEVICE/$name:/bin/bash" >>"$DEVICE/passwd"
        install -d -o "$id" -g "$id" "$DEVICE/$name"
    done
    printf '%s\n' 'Defaults !fqdn, !pam_acct_mgmt, !pam_session, !syslog, env_reset' \
        'admin ALL=(ALL) NOPASSWD: ALL' >"$DEVICE/sudoers"
    chmod 440 "$DEVICE/sudoers"
    echo "root:*:::::::" >"$DEVICE/shadow"
}

# write_configuration SSHD_TREE PORT
write_configuration() {
    local helper closed=$2
    until ((closed != $2)); do closed=$(free_port); done
    ssh-keygen -q -t ed25519 -N '' -f "$DEVICE/host_key"
    ssh-keygen -q -t ed25519 -N '' -f "$DEVICE/key"
    echo 'Authorised use only' >"$DEVICE/banner"
    printf '%s\n' "ListenAddress 127.0.0.1:$2" "HostKey $DEVICE/host_key" 'PidFile none' \
        "AuthorizedKeysFile $DEVICE/key.pub" 'StrictModes no' 'AuthenticationMethods publickey' \
        "Banner $DEVICE/banner" "SetEnv TMPDIR=$DEVICE/tmp" >"$DEVICE/sshd_config"
    # Since OpenSSH 9.8 it is several programs.
    for helper in Session Auth; do
        [[ ! -e $1/usr/lib/openssh/sshd-${helper,} ]] ||
            echo "Sshd${helper}Path $1/usr/lib/openssh/sshd-${helper,}" >>"$DEVICE/sshd_config"
    done
    echo "device $(<"$DEVICE/host_key.pub")" >"$DEVICE/known_hosts"
    cat >"$DEVICE/ssh_config" <<END
Host closed
    Port $closed
Host unknown
    ProxyCommand sh -c 'echo "ssh: Could not resolve hostname unknown: Name or service not known" >&2'
Host *
    HostName 127.0.0.1
    Port $2
    HostKeyAlias device
    UserKnownHostsFile $DEVICE/known_hosts
    IdentityFile $DEVICE/key
    IdentityAgent none
    KexAlgorithms curve25519-sha256
    BatchMode yes
END
    printf '#!/bin/sh\nexec %s -F %s "$@"\n' "$(command -v ssh)" "$DEVICE/ssh_config" >"$DEVICE/bin/ssh"
    chmod +x "$DEVICE/bin/ssh"
}

# Sets DEVICE, the folder of the users' homes, and puts an ssh on PATH that reaches only this sshd.
start_sshd() {
    need_packages openssh-client sudo
    local tree
    tree=$(debian_cached "sshd-$(dpkg-query -W -f '${Version}' openssh-client | tr : _)" in_turn apt unpack_sshd)
    DEVICE=$(mktemp -d /tmp/ggmltop-sshd.XXXXXX)
    chmod 755 "$DEVICE"
    mkdir "$DEVICE/bin"
    install -d -m 1777 "$DEVICE/tmp"
    make_users
    write_configuration "$tree" "$(free_port)"
    # shellcheck disable=SC2016 # the inner shell expands them
    LD_LIBRARY_PATH=$tree/usr/lib/$(uname -m)-linux-gnu unshare --mount sh -ec '
        for file in passwd shadow sudoers; do mount --bind "$0/$file" "/etc/$file"; done
        mount -t tmpfs -o mode=755 tmpfs /run && mkdir /run/sshd
        exec "$1/usr/sbin/sshd" -D -E "$0/log" -f "$0/sshd_config"' "$DEVICE" "$tree" </dev/null 3>&- &
    export DEVICE SSHD=$! PATH=$DEVICE/bin:$PATH
    eventually ssh root@device true
}

stop_sshd() {
    [[ -z ${SSHD:-} ]] || kill "$SSHD"
    [[ -z ${DEVICE:-} ]] || rm -rf "$DEVICE"
}
