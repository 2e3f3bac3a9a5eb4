"""One judge of the view graph: is each pair sound, contradicted or undecided?

Arrays in and arrays out. It judges thumbnails' matches for `pairs`, and verified ones for `match`,
`repair` and `reconstruct`. May import from `geometry` down.
"""
