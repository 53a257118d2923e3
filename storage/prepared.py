"""Runs the statements that are built once straight on SQLite's driver.

SQLAlchemy still compiles them and converts their values. Its work around each call takes several times as long as the
query does, and a turn makes about forty calls.
"""

import sqlite3
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, cast
from weakref import WeakKeyDictionary

from sqlalchemy import Connection, Dialect, Engine, SelectBase, UpdateBase
from sqlalchemy.engine import IteratorResult
from sqlalchemy.engine.result import SimpleResultMetaData
from sqlalchemy.exc import DBAPIError
from sqlalchemy.sql.compiler import SQLCompiler

Statement = SelectBase | UpdateBase
Values = Mapping[str, Any]


class _Result(IteratorResult[*tuple[Any, ...]]):
    rowcount: int


class _Prepared:
    """It holds no reference to its statement, which is its weak key."""

    def __init__(self, statement: Statement, compiled: SQLCompiler) -> None:
        dialect, names = compiled.dialect, compiled.positiontup or ()
        binds = {name: compiled.binds[name] for name in names}
        self._sql = compiled.string
        self._fixed = {name: bind.value for name, bind in binds.items() if not bind.required}
        self._made: dict[str, Callable[[], Any]] = {}
        for column in compiled.insert_prefetch:
            default: Any = column.default
            if default.is_callable:
                self._made[column.key] = partial(default.arg, None)
            else:
                self._fixed[column.key] = default.arg
        self._binds = [(name, binds[name].type.dialect_impl(dialect).bind_processor(dialect)) for name in names]
        columns = statement.exported_columns
        readers = [column.type.dialect_impl(dialect).result_processor(dialect, None) for column in columns]
        self._columns = SimpleResultMetaData([*map(str, columns.keys())], _processors=readers if any(readers) else None)

    def run(self, driver: sqlite3.Connection, given: Values) -> _Result:
        values = {**self._fixed, **{name: make() for name, make in self._made.items()}, **given}
        row = [convert(values[name]) if convert else values[name] for name, convert in self._binds]
        try:
            cursor = driver.execute(self._sql, row)
            result = _Result(self._columns, iter(cursor.fetchall()))
        except sqlite3.Error as error:
            raise DBAPIError.instance(self._sql, row, error, sqlite3.Error, hide_parameters=True) from error
        result.rowcount = cursor.rowcount
        return result


def _prepare(statement: Statement, names: tuple[str, ...], dialect: Dialect) -> _Prepared | None:
    """None if SQLAlchemy must complete it for each call, as with a list after IN."""
    compiled = statement.compile(dialect=dialect, column_keys=[*names])
    varies = compiled.post_compile_params or compiled.literal_execute_params or compiled.update_prefetch
    return None if varies else _Prepared(statement, compiled)


_seen: WeakKeyDictionary[Statement, dict[tuple[str, ...], _Prepared | None]] = WeakKeyDictionary()


class PreparingConnection(Connection):
    """A statement that comes a second time, as the same object, is one that was built once."""

    def __init__(self, engine: Engine) -> None:
        super().__init__(engine)
        self.driver = cast(sqlite3.Connection, self.connection.driver_connection)

    def execute(self, statement: Any, parameters: Any = None, **options: Any) -> Any:
        given = parameters[0] if isinstance(parameters, list) and len(parameters) == 1 else parameters or {}
        if isinstance(given, dict) and isinstance(statement, Statement):
            if (forms := _seen.get(statement)) is None:
                _seen[statement] = {}
            else:
                if (names := tuple(given)) not in forms:
                    forms[names] = _prepare(statement, names, self.dialect)
                if prepared := forms[names]:
                    return prepared.run(self.driver, given)
        return super().execute(statement, parameters, **options)

    def scalar(self, statement: Any, parameters: Any = None, **options: Any) -> Any:
        return self.execute(statement, parameters, **options).scalar()
