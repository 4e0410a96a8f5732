_target_: ???
dropout: null
dropout_after: []
