# Required: an image built from deploy/Dockerfile.
image: ""
imagePullSecrets: []

# Required: the name of a Secret with HEADRACE_DATABASE_URL and HEADRACE_SECRET_KEY, and for Celery
# HEADRACE_BROKER_URL. Schedulers and the API server get all of it, Celery workers only the broker, and tasks' pods none.
secret: ""

# Any setting that is not secret, by its name in docs/settings.md.
settings:
  executor: kubernetes

scheduler:
  replicas: 2
  resources:
    requests: {cpu: 500m, memory: 512Mi}
  # The source of a volume with the DAG folder, such as {persistentVolumeClaim: {claimName: dags}}. Without one, the
  # DAGs are those in the image, at /opt/headrace/dags. Only schedulers need them.
  dags: {}
  # The DAG folder within that volume.
  dagsPath: ""
  # More containers, such as git-sync. They can mount the volume "dags".
  sidecars: []

apiServer:
  resources:
    requests: {cpu: 250m, memory: 256Mi}
  # Holds the first admin's password, and logs and large XComs unless storage_url is set. An empty size keeps nothing.
  storage:
    size: 20Gi
    className: ""

# Used if settings.executor names celery.
workers:
  replicas: 2
  queues: default
  concurrency: 16
  # How long a stopped worker's tasks may take to finish.
  graceSeconds: 600
  resources:
    requests: {cpu: "1", memory: 1Gi}

tasks:
  # Where tasks' pods run. It must exist. Empty means the release's namespace.
  namespace: ""
  # Lets tasks use KubernetesPodOperator there. Whoever may make a pod may read every Secret of its namespace, so this
  # needs a namespace other than the release's.
  podOperator: false
  # For the service account of tasks' pods and Celery workers, such as a cloud role.
  serviceAccountAnnotations: {}
  resources:
    requests: {cpu: 250m, memory: 256Mi}
  # More fields of the task's container, such as env, and of the pod's spec, such as tolerations.
  container: {}
  spec: {}
