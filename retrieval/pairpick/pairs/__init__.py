"""From an index's candidates to a pair list: groups, rules, the budget and the formats."""
