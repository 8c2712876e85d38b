gatherd_library(gatherd_core
  download.cpp step_set.cpp wording.cpp
  chief/attempt.cpp chief/chief_machine.cpp chief/chief_relays.cpp chief/chief_viewers.cpp chief/guest_desk.cpp chief/latest_rows.cpp
  chief/spool_parts.cpp
  chief/diagnosis/announcer.cpp chief/diagnosis/bad_values.cpp chief/diagnosis/diagnosis.cpp
  chief/diagnosis/endings.cpp chief/diagnosis/incident_text.cpp chief/diagnosis/inquiry.cpp
  chief/diagnosis/memory_findings.cpp chief/diagnosis/pace_watch.cpp chief/diagnosis/spikes.cpp
  chief/diagnosis/skipped_call.cpp chief/diagnosis/verdict.cpp chief/diagnosis/wait_graph.cpp
  chief/diagnosis/row_alerts.cpp chief/diagnosis/stack_survey.cpp chief/diagnosis/stall_watch.cpp
  chief/diagnosis/finding_text.cpp chief/diagnosis/late_verdict.cpp chief/diagnosis/status.cpp chief/diagnosis/stragglers.cpp
  chief/membership/admission.cpp chief/membership/guest_list.cpp chief/membership/roster.cpp
  chief/membership/seating.cpp chief/membership/relay_links.cpp
  chief/rounds/combine.cpp chief/rounds/group_rounds.cpp chief/rounds/key_set_table.cpp
  chief/rounds/open_round.cpp chief/rounds/rounds.cpp
  chief/shared/fill_row.cpp chief/shared/history.cpp chief/shared/log_stream.cpp
  chief/shared/advice.cpp chief/shared/finding.cpp chief/shared/marks.cpp
  chief/steps/job_passes.cpp chief/steps/logged_steps.cpp chief/steps/pass_calls.cpp chief/steps/phase_steps.cpp
  chief/steps/fold_arrival.cpp chief/steps/rank_progress.cpp chief/steps/step_drafts.cpp chief/steps/step_warnings.cpp
  chief/usage/machine_ledger.cpp chief/usage/time_ledger.cpp
  reduce/array_fold.cpp reduce/census.cpp reduce/element.cpp reduce/finish.cpp reduce/fold.cpp
  reduce/key_rules.cpp reduce/long_sum.cpp reduce/shard_totals.cpp reduce/sketch.cpp
  reduce/folded_calls.cpp reduce/form.cpp reduce/tally.cpp reduce/tally_codec.cpp reduce/tally_finish.cpp
  reduce/content_totals.cpp reduce/owners.cpp reduce/plain_numbers.cpp reduce/totals.cpp reduce/totals_codec.cpp
  relay/death_watch.cpp relay/held_batches.cpp relay/held_rounds.cpp relay/relay_machine.cpp
  relay/routes.cpp
  calls/batch_encoder.cpp calls/passes.cpp calls/rate_clock.cpp
  calls/spool_records.cpp
  worker/log_queue.cpp worker/round_client.cpp worker/sent_key_sets.cpp worker/worker_machine.cpp)
target_link_libraries(gatherd_core PUBLIC gatherd_proto)
