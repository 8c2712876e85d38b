gatherd_library(gatherd_core
  download.cpp wording.cpp
  chief/admission.cpp chief/attempt.cpp chief/chief_machine.cpp chief/combine.cpp
  chief/group_rounds.cpp chief/history.cpp chief/latest_rows.cpp chief/logged_steps.cpp
  chief/open_round.cpp chief/open_step.cpp chief/phase_steps.cpp chief/roster.cpp chief/rounds.cpp
  chief/row.cpp chief/row_alerts.cpp chief/stack_survey.cpp chief/stall_watch.cpp chief/status.cpp
  chief/stragglers.cpp
  reduce/array_fold.cpp reduce/combiner.cpp reduce/element.cpp reduce/finish.cpp reduce/fold.cpp
  reduce/shard_totals.cpp reduce/sketch.cpp
  worker/log_queue.cpp worker/rate_clock.cpp worker/round_client.cpp worker/worker_machine.cpp)
target_link_libraries(gatherd_core PUBLIC gatherd_proto)
