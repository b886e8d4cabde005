"""Token features from the attributes and the timestamps of nodes."""

from decimal import ROUND_FLOOR, Context, Decimal

import msgspec
import numpy as np

from ....state import Network
from ....state.compute.arrays import Array
from ....state.containers.strings import as_strings
from ....state.graph.lww_table import ACTIVE
from ....state.time.duration import DAY
from .features import TokenFeature, TokenLists

# A number gets a coarse and a fine bin, since its number of significant digits is unknown.
_ROUNDING_CONTEXTS = [Context(prec=digit_count, rounding=ROUND_FLOOR) for digit_count in (1, 3)]
_CALENDAR_UNITS = "Y", "M", "D"
_MAX_TOKEN_LENGTH = 200


def tokenize_attributes(attrs: str) -> list[str]:
    """Return the `name=value` tokens of the JSON object `attrs`. They may repeat.

    >>> tokenize_attributes('{"country":"US","year":1994,"seen":true,"note":null}')
    ['country=US', 'year=1000..2000', 'year=1990..2000', 'seen=True']
    """
    tokens = []
    for name, value in msgspec.json.decode(attrs).items():
        if type(value) in (int, float) and value:
            for context in _ROUNDING_CONTEXTS:
                lower_bound = context.plus(Decimal(str(value)))
                tokens.append(f"{name}={float(lower_bound):g}..{float(context.next_plus(lower_bound)):g}")
        elif value is not None:
            tokens.append(f"{name}={value}")
    return [token[:_MAX_TOKEN_LENGTH] for token in tokens]


class AttributeTokens(TokenFeature):
    """The attribute values of nodes of every type."""

    STORED_NAME = "attribute_tokens"

    name = "attributes"

    def may_have_tokens(self, network: Network, nodes: Array) -> Array:
        return network.properties.attrs.length.take(nodes) > 0

    def extract_tokens(self, network: Network, nodes: Array) -> TokenLists:
        return TokenLists.from_lists(map(tokenize_attributes, network.properties.attrs.get(nodes).to_pylist()))


class TimeTokens(TokenFeature):
    """The year, month and day of each `node` event of the classified type, which model drift in the class prior."""

    STORED_NAME = "time_tokens"
    STORED_FIELDS = ("node_type",)

    name = "time"
    default_weights = 0.0, 0.0, 0.0
    is_auxiliary = True

    def __init__(self, node_type: str) -> None:
        super().__init__(node_type)
        self.node_type = node_type

    def may_have_tokens(self, network: Network, nodes: Array) -> Array:
        properties = network.properties
        is_of_type = network.nodes.type.take(nodes) == network.nodes.types.find(self.node_type)
        return is_of_type & (properties.status.take(nodes) == ACTIVE) & ~properties.is_undated.take(nodes)

    def extract_tokens(self, network: Network, nodes: Array) -> TokenLists:
        days, day_indices = np.unique(network.properties.ts.take(nodes) // DAY, return_inverse=True)
        dates = days.astype("datetime64[D]")
        tokens = np.column_stack([np.datetime_as_string(dates, unit) for unit in _CALENDAR_UNITS])
        token_indices = np.arange(tokens.size).reshape(tokens.shape)[day_indices].ravel()
        lengths = np.full(len(nodes), len(_CALENDAR_UNITS))
        return TokenLists(lengths, as_strings(tokens.ravel().tolist()).take(token_indices))
