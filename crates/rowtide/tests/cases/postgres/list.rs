// PostgreSQL's cases. Each file that includes this one defines `cases!`.
cases! {
    ddl_columns ddl_in_between ddl_tables key_deferred key_none key_updates partitions partitions_growing toast
    toast_kinds transactions types types_more
}
