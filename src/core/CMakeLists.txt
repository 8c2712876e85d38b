gatherd_library(gatherd_core
  download.cpp wording.cpp
  chief/attempt.cpp chief/chief_machine.cpp chief/latest_rows.cpp
  chief/diagnosis/row_alerts.cpp chief/diagnosis/stack_survey.cpp chief/diagnosis/stall_watch.cpp
  chief/diagnosis/status.cpp chief/diagnosis/stragglers.cpp
  chief/membership/admission.cpp chief/membership/roster.cpp
  chief/rounds/combine.cpp chief/rounds/group_rounds.cpp chief/rounds/open_round.cpp
  chief/rounds/rounds.cpp
  chief/shared/fill_row.cpp chief/shared/history.cpp
  chief/steps/logged_steps.cpp chief/steps/open_step.cpp chief/steps/phase_steps.cpp
  reduce/array_fold.cpp reduce/combiner.cpp reduce/element.cpp reduce/finish.cpp reduce/fold.cpp
  reduce/shard_totals.cpp reduce/sketch.cpp
  worker/log_queue.cpp worker/rate_clock.cpp worker/round_client.cpp worker/worker_machine.cpp)
target_link_libraries(gatherd_core PUBLIC gatherd_proto)
