"""From a schedule to a plan, for one set of sizes and strides.

Each launch passes through `binding`, `products`, `order`, `short_rows`, `shared_loads`, `layout`
and `tiling`, and comes out as a `grid` of tasks or as a `host` step. A contraction that is not thin
goes to `product_tiles` and `tasks` instead, or to `winograd`. `plan` compiles those and runs them.
"""
