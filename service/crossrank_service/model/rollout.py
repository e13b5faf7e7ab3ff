"""`Trials`: the versions that are tried beside the live one, as the file `ROLLOUT` has them."""

from typing import Annotated, Literal, Self

import msgspec

from ..errors import BundleError

ROLLOUT = "ROLLOUT"
Role = Literal["live", "canary", "shadow"]


class Trials(msgspec.Struct, frozen=True, omit_defaults=True):
    canary: str | None = None
    share: Annotated[float, msgspec.Meta(ge=0, le=1)] = 0.0
    """Of the users, whom the canary answers."""
    shadow: str | None = None

    @classmethod
    def parse(cls, text: str) -> Self:
        try:
            return msgspec.json.decode(text or "{}", type=cls)
        except msgspec.DecodeError as error:
            raise BundleError(f"{ROLLOUT} cannot be read: {error}; mend or delete it") from None

    def text(self) -> str:
        return f"{msgspec.json.encode(self).decode()}\n"

    def without(self, version: str | None) -> Trials:
        is_canary = self.canary == version
        return Trials(
            None if is_canary else self.canary,
            0.0 if is_canary else self.share,
            None if self.shadow == version else self.shadow,
        )

    def by_role(self) -> dict[Role, str]:
        named: dict[Role, str | None] = {"canary": self.canary, "shadow": self.shadow}
        return {role: name for role, name in named.items() if name}
