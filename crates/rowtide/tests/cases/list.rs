// The cases, by the servers that run them. Each file that includes this one defines `cases!`.
cases! {
    both: binlog_minimal_image binlog_statements ddl_add_column ddl_change_key ddl_create_select_like
        ddl_drop_rename_reorder ddl_everyday ddl_modify_type ddl_partitions ddl_rename_swap ddl_spellings ddl_stand_in_key ddl_truncate
        fk_cascade fk_second_key fk_short_lived key_composite key_strings key_unique_not_null key_updates txn_savepoints txn_xa
        type_bit_binary_blob type_dates type_decimal_float type_enum_set type_geometry type_integers type_times
        type_timestamp_zones unique_handover version_order;
    mysql: binlog_compressed binlog_partial_json columns_generated_invisible type_charsets type_json type_json_numbers;
    mariadb: binlog_mariadb_compressed mariadb_features mariadb_surprises type_mariadb_addresses type_old_temporal;
}
