"""What every layer shares: errors, options, results, records, names, lists and formats.

Imports nothing else of pairpick's, but for the `Array` type of `pairpick_index`.
"""
