# docs/episodes.md explains each key.
use:
  mcp:
    _target_: grpo_recipes.tools.mcp.server.McpServer
    command: null
    url: null
    allow: null
    shared_session: false
    variables: []
    token_variable: null
    header_variables: {}
    reset_tool: null
    state_tool: null
    reward_tool: null
    start_seconds: 30
