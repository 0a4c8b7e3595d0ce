"""Filters that are not written as container profiles. Each reader makes a `Subject` of one."""
