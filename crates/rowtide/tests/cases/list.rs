// The cases, by the servers that run them. Each file that includes this one defines `cases!`.
cases! {
    both: binlog_minimal_image binlog_statements columns_fts_doc_id columns_quoted_expressions ddl_add_column
        ddl_change_key ddl_create_select_like ddl_default_backslash ddl_default_introducer ddl_default_set_empty_label
        ddl_default_wide_connection ddl_drop_rename_reorder ddl_empty_tables ddl_everyday ddl_without_key ddl_indexed_to_geometry ddl_modify_type
        ddl_partitions ddl_rebuild_invalid_date ddl_rename_case ddl_rename_swap ddl_spellings ddl_sqlite_names
        ddl_stand_in_key ddl_truncate ddl_varchar_becomes_text ddl_zerofill_under_generated fk_cascade fk_collation fk_cycle fk_second_key
        fk_short_lived key_composite key_empty_label key_none_duplicates key_strings key_unique_not_null key_updates table_wide_65535_chars
        table_wide_8126_lax table_wide_grows_to_65535 txn_savepoints txn_xa type_bit_binary_blob type_dates
        type_decimal_float type_enum_duplicate_labels type_enum_set type_geometry type_integers type_times
        type_timestamp_zones unique_handover version_order;
    mysql: binlog_compressed binlog_partial_json columns_generated_invisible ddl_default_bracketed_silent
        ddl_default_bracketed_stops ddl_default_impossible_timestamp type_charsets type_json type_json_numbers;
    mariadb: binlog_mariadb_compressed ddl_add_geometry_not_null mariadb_features mariadb_surprises
        type_mariadb_addresses type_old_temporal;
}
