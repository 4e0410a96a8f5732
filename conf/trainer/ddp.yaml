defaults:
  - auto
  - _self_

distributed: true
