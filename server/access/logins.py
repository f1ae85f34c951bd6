"""One door for AMQP and HTTP: SASL mechanisms, the loopback rule and the throttle."""

import ipaddress
from collections import Counter
from typing import NamedTuple

from ...protocol.errors import AMQPError
from ...protocol.tables import decode_entries
from ..settings import Settings
from .certificates import Certificate, user_name
from .throttle import Throttle
from .users import User, Users


class Login(NamedTuple):
    user: User | None  # None: refused.
    reason: str  # Why, for the log alone. It holds no password.
    delay_ms: int  # How long to hold back the answer, be it yes or no.
    understood: bool = True  # If not, RabbitMQ hangs up without a refusal.


class Logins:
    def __init__(self, users: Users, settings: Settings) -> None:
        self._users = users
        self._settings = settings
        self._throttle = Throttle()
        self.attempts: Counter[tuple[str, bool]] = Counter()  # By protocol, and whether let in.

    def mechanisms(self, certificate: Certificate | None = None) -> list[str]:
        """Those to offer. EXTERNAL needs a verified certificate."""
        return [
            mechanism
            for mechanism in self._settings.auth_mechanisms
            if mechanism != "EXTERNAL" or certificate
        ]

    def sasl(
        self,
        mechanism: str,
        response: bytes,
        address: str,
        now_ms: int,
        certificate: Certificate | None = None,
    ) -> Login:
        login = self._sasl(mechanism, response, address, now_ms, certificate)
        self.attempts["amqp091", login.user is not None] += 1
        return login

    def _sasl(
        self,
        mechanism: str,
        response: bytes,
        address: str,
        now_ms: int,
        certificate: Certificate | None,
    ) -> Login:
        if mechanism not in self.mechanisms(certificate):
            return Login(None, "the mechanism is not on offer", 0, understood=False)
        if mechanism == "EXTERNAL":
            return self._external(certificate or {}, address, now_ms)
        credentials = self._credentials(mechanism, response)
        if credentials is None:
            return Login(None, f"no credentials in the {mechanism} response", 0, understood=False)
        return self.password(*credentials, address, now_ms)

    def password(self, name: str, password: bytes, address: str, now_ms: int) -> Login:
        """`address` is the client's IP address."""
        if self._users.authenticate(name, password, loopback=True):
            return self._admit(name, address, now_ms)
        # A name that belongs to nobody may be a password typed into the wrong field.
        reason = f"wrong password for user '{name}'" if self._users.get(name) else "no such user"
        return self._refuse(name, reason, address, now_ms)

    def _credentials(self, mechanism: str, response: bytes) -> tuple[str, bytes] | None:
        if mechanism == "PLAIN":
            return _plain(response)
        if mechanism == "AMQPLAIN":
            return _amqplain(response)
        name = self._settings.anonymous_user
        return (name, _as_bytes(self._settings.anonymous_pass)) if name else None

    def _external(self, certificate: Certificate, address: str, now_ms: int) -> Login:
        name = user_name(certificate, self._settings)
        if name is None:
            reason = f"the certificate has no {self._settings.cert_login_from}"
            return self._refuse("", reason, address, now_ms)
        if self._users.get(name) is None:
            return self._refuse(name, f"no user '{name}' for the certificate", address, now_ms)
        return self._admit(name, address, now_ms)

    def _admit(self, name: str, address: str, now_ms: int) -> Login:
        user = self._users.admit(name, loopback=is_loopback(address))
        if user is None:
            reason = f"user '{name}' can only connect via localhost (see --loopback-users)"
            return self._refuse(name, reason, address, now_ms)
        delay_ms, heard = self._throttle.judge(address, name, True, now_ms)
        if not heard:
            return Login(None, f"too many attempts as user '{name}' are waiting", delay_ms)
        return Login(user, "", delay_ms)

    def _refuse(self, name: str, reason: str, address: str, now_ms: int) -> Login:
        return Login(None, reason, self._throttle.judge(address, name, False, now_ms).delay_ms)


def is_loopback(address: str) -> bool:
    try:
        return ipaddress.ip_address(address.removeprefix("::ffff:")).is_loopback
    except ValueError:
        return False


def _plain(response: bytes) -> tuple[str, bytes] | None:
    match response.split(b"\0"):
        case [acting_as, name, password] if acting_as in (b"", name):
            return name.decode(errors="surrogateescape"), password
    return None


def _amqplain(response: bytes) -> tuple[str, bytes] | None:
    try:
        table = decode_entries(response)
    except AMQPError:
        return None
    name, password = table.get("LOGIN"), table.get("PASSWORD")
    if isinstance(name, str) and isinstance(password, str):
        return name, _as_bytes(password)
    return None


def _as_bytes(password: str) -> bytes:
    return password.encode(errors="surrogateescape")
