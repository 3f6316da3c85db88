"""What a workflow needs in order to log in to the warehouse."""

from collections.abc import Sequence
from dataclasses import dataclass


@dataclass(frozen=True)
class SecretFile:
    """A file that the workflow writes from a secret. `variable` gets its path, or its folder's."""

    secret: str
    name: str
    variable: str
    content: str  # which file it is, for the user
    by_folder: bool = False


@dataclass(frozen=True)
class Login:
    variables: Sequence[str] = ()  # each is set from the secret of its name
    optional_variables: Sequence[str] = ()  # likewise, but they may be empty
    files: Sequence[SecretFile] = ()
    target: str = ""  # dbt's, where the profile alone does not settle it
    advice: Sequence[str] = ()  # about what no secret can supply

    @property
    def secrets(self) -> list[str]:
        """The names of the secrets that the workflow cannot log in without."""
        return list(dict.fromkeys([*self.variables, *(file.secret for file in self.files)]))


GOOGLE_KEY = SecretFile(
    "GCP_KEY_JSON", "key.json", "GOOGLE_APPLICATION_CREDENTIALS", "a service account's key"
)
