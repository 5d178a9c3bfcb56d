# An export is built as a user would build it, then used from C and from Python.
set(clients ${CMAKE_CURRENT_BINARY_DIR}/clients)

add_test(NAME Exported.BuildsWithNvcc COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/build_clients.sh
  $<TARGET_FILE:autokernel> ${clients})
set_tests_properties(Exported.BuildsWithNvcc PROPERTIES
  FIXTURES_SETUP exported LABELS export SKIP_RETURN_CODE 77 TIMEOUT 600 COST 50)

function(add_client_test name label)
  add_test(NAME Exported.${name} COMMAND ${ARGN})
  set_tests_properties(Exported.${name} PROPERTIES
    FIXTURES_REQUIRED exported LABELS ${label} SKIP_RETURN_CODE 77 TIMEOUT 600 COST 10)
  if(label STREQUAL gpu)
    set_tests_properties(Exported.${name} PROPERTIES RESOURCE_LOCK gpu)
  endif()
endfunction()

# A program is missing only where its build was skipped.
set(if_built sh -c [[test -x "$0" && exec "$0" || exit 77]])
set(python ${CMAKE_CURRENT_SOURCE_DIR}/run_python.sh ${clients}/export)
add_client_test(RefusesBadCalls export env CUDA_VISIBLE_DEVICES= ${if_built} ${clients}/refusals)
add_client_test(AttendsFromC gpu ${if_built} ${clients}/attend)
add_client_test(KeepsCountersPrivate gpu ${if_built} ${clients}/counters)
add_client_test(WorksInPyTorch gpu ${python} test_operator test_transformers)

add_test(NAME Exported.InstallsIntoLlamaCpp
  COMMAND python3 ${CMAKE_CURRENT_SOURCE_DIR}/llama_cpp/test_install.py $<TARGET_FILE:autokernel>)
set_tests_properties(Exported.InstallsIntoLlamaCpp PROPERTIES LABELS export TIMEOUT 600 COST 15)

function(add_paged_test name label)
  add_test(NAME PagedExport.${name} COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/paged/run.sh
    $<TARGET_FILE:autokernel> ${CMAKE_CURRENT_BINARY_DIR}/paged_${name} ${ARGN})
  set_tests_properties(PagedExport.${name} PROPERTIES LABELS ${label} SKIP_RETURN_CODE 77 TIMEOUT 900)
endfunction()
add_paged_test(Rehearsed export
  --kernel sm80 --rehearsal --set q_heads=4 --set kv_heads=2 --set head_dim=64)
add_paged_test(OnTheGpu gpu --kernel best)
add_paged_test(Sanitized gpu --kernel best)
set_tests_properties(PagedExport.OnTheGpu PagedExport.Sanitized PROPERTIES RESOURCE_LOCK gpu)
set_tests_properties(PagedExport.Rehearsed PROPERTIES COST 20)
set_tests_properties(PagedExport.Sanitized PROPERTIES ENVIRONMENT PAGED_SANITIZE=1)

add_test(NAME DropIn.OnTheGpu
  COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/drop_in/on_gpu.sh $<TARGET_FILE:autokernel>)
set_tests_properties(DropIn.OnTheGpu PROPERTIES
  LABELS gpu SKIP_RETURN_CODE 77 TIMEOUT 900 RESOURCE_LOCK gpu)

add_test(NAME Models.GenerateOnTheGpu
  COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/models/on_gpu.sh $<TARGET_FILE:autokernel>)
set_tests_properties(Models.GenerateOnTheGpu PROPERTIES
  LABELS gpu SKIP_RETURN_CODE 77 RESOURCE_LOCK gpu TIMEOUT 600)
