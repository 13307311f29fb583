# A Job in three parts, two at a time, and a Job for every night.
#   skerry logs job/parts
#   kubectl create job now --from=cronjob/nightly
apiVersion: batch/v1
kind: Job
metadata:
  name: parts
spec:
  completions: 3
  parallelism: 2
  completionMode: Indexed
  backoffLimit: 2
  ttlSecondsAfterFinished: 3600
  template:
    spec:
      restartPolicy: Never
      containers:
        - name: part
          image: ../workloads/prebuilt/toolbox.wasm
          args: [echo, part, $(JOB_COMPLETION_INDEX), done]
---
apiVersion: batch/v1
kind: CronJob
metadata:
  name: nightly
spec:
  schedule: 30 3 * * *
  timeZone: Europe/Oslo
  concurrencyPolicy: Forbid
  startingDeadlineSeconds: 7200
  jobTemplate:
    spec:
      template:
        spec:
          restartPolicy: OnFailure
          containers:
            - name: report
              image: ../workloads/prebuilt/toolbox.wasm
              args: [echo, all, quiet]
