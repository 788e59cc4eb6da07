late_value: seen
