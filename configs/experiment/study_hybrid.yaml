# compare: the PMM between its two objectives.
heads: [pmm]
objectives: [hybrid]
