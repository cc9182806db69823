"""Connects as a kubeconfig says. The official client reads it, with its exec plugins and OIDC."""

import asyncio
import os
import ssl
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit
from urllib.request import getproxies, proxy_bypass

import yaml

from dryrack.errors import InputError, NoClusterError, unknown
from dryrack.kube.client import Connection
from dryrack.kube.objects import Obj


def load_connection(kubeconfig: Path | None, context: str | None) -> tuple[Connection, str]:
    """Also gives the context's name. Without a file, those of `KUBECONFIG` or the default one are read."""
    from kubernetes.client import Configuration
    from kubernetes.config import ConfigException, kube_config

    paths = str(kubeconfig or os.environ.get("KUBECONFIG") or "~/.kube/config")
    if kubeconfig and not kubeconfig.exists():
        raise InputError(f"{kubeconfig}: No such file or directory")
    settings: Any = Configuration()
    try:
        merged: Any = kube_config.KubeConfigMerger(paths).config
        if merged is None:
            raise InputError(f"{paths}: no kubeconfig found")
        contexts = _named(merged, "contexts", "context")
        name = context or merged.safe_get("current-context")
        if name not in contexts:
            raise InputError(f"{paths}: {unknown('context', name or '', contexts)}")
        loader: Any = kube_config.KubeConfigLoader(merged, active_context=name, config_base_path=None)
        loader.load_and_set(settings)
        cluster = _named(merged, "clusters", "cluster")[contexts[name]["cluster"]]
        user = _named(merged, "users", "user").get(contexts[name].get("user", ""), {})
        tls = ssl.create_default_context(cafile=settings.ssl_ca_cert)
        if settings.cert_file:
            tls.load_cert_chain(settings.cert_file, settings.key_file)
    except (ConfigException, yaml.YAMLError, OSError, ValueError, LookupError, TypeError, AttributeError) as error:
        raise InputError(f"{paths}: not a usable kubeconfig: {error}") from None
    if "exec" in user and not settings.cert_file and not settings.api_key:
        raise NoClusterError(f"{paths}: the credential plugin {user['exec'].get('command')!r} gave no credentials")
    tls.verify_flags &= ~ssl.VERIFY_X509_STRICT  # many cluster CAs lack extensions that Go does not ask for
    if not settings.verify_ssl:
        tls.check_hostname, tls.verify_mode = False, ssl.CERT_NONE

    async def authorization(refused: bool) -> str | None:
        if refused:
            await asyncio.to_thread(loader.load_and_set, settings)
        return next(iter(settings.api_key.values()), None)

    server = settings.host.rstrip("/")
    return Connection(
        server, tls, authorization, cluster.get("proxy-url") or _proxy_for(server), cluster.get("tls-server-name")
    ), name


def _named(config: Any, section: str, field: str) -> dict[str, Obj]:
    entries = (getattr(entry, "value", entry) for entry in config.value.get(section) or ())
    return {entry["name"]: entry.get(field) or {} for entry in entries}


def _proxy_for(server: str) -> str | None:
    """As Go does it: from the environment, and never for loopback."""
    url = urlsplit(server)
    host = url.hostname or ""
    if host in ("localhost", "::1") or host.startswith("127.") or proxy_bypass(host):
        return None
    return getproxies().get(url.scheme)
