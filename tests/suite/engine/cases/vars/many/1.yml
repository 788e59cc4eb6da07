first: 1
shared: { from: one, one: true }
