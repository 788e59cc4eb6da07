shared: { from: two }
