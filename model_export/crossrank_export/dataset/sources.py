"""The files that a training reads: a log, and its side tables."""

from collections.abc import Sequence
from dataclasses import dataclass

from crossrank_service.catalog.builder import NO_SOURCES, SideSources, open_side_table
from crossrank_service.catalog.encoded import Role
from crossrank_service.features.counted import COUNT_NAME
from crossrank_service.inputs.log_table import LogTable
from crossrank_service.model.config import Config
from crossrank_service.tables.reader import Source, Table

FLAGS: dict[Role, str] = {"item": "catalog", "user": "users"}


@dataclass(frozen=True)
class LogFiles:
    table: LogTable
    sources: SideSources
    sides: dict[Role, Table]

    @property
    def side_columns(self) -> dict[str, Role]:
        """The columns that only a side table has."""
        own = set(self.table.columns)
        return {
            name: role
            for role, side in self.sides.items()
            for name in side.columns
            if name not in own
        }

    @property
    def columns(self) -> list[str]:
        """Without the counts that the server logged, which are no columns of the user's."""
        table = self.table
        own = [
            each for each in table.columns if not (table.is_joined and COUNT_NAME.fullmatch(each))
        ]
        return [*own, *self.side_columns]


def open_log(
    source: Source,
    config: Config,
    sources: SideSources = NO_SOURCES,
    optional: Sequence[str | None] = (),
) -> LogFiles:
    """Refuses a log that lacks a column which the config names, unless it is `optional`."""
    data = config.data
    roles = (data.impressions, data.weight, data.group, data.time, data.item, data.user)
    required, features = [*data.labels, *filter(None, roles)], [*data.context, *config.features]
    features += [name for key in data.counted_keys for name in key]
    table = LogTable(source, data, data, [*required, *features, *data.ignore])
    sides = {
        role: open_side_table(
            each, role, data.item if role == "item" else data.user, [*features, *data.ignore]
        )
        for role, each in sources.by_role().items()
    }
    files = LogFiles(table, sources, sides)
    elsewhere = {*files.side_columns, *optional}
    table.require(name for name in (*required, *features) if name not in elsewhere)
    return files
