// PostgreSQL's cases. Each file that includes this one defines `cases!`.
cases! {
    ddl_columns ddl_in_between ddl_tables ddl_types_in_between key_deferred key_none key_updates partitions
    partitions_growing partitions_in_between toast toast_kinds transactions types types_labels types_more types_widened
}
