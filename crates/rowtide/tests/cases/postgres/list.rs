// PostgreSQL's cases. Each file that includes this one defines `cases!`.
cases! {
    ddl_columns key_none key_updates partitions toast transactions types
}
