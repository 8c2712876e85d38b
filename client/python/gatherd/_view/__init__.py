"""The page of `gatherd view` and `gatherd report`. `page/types.d.ts` describes what it is sent."""
