//! An object store that records requests, and lets a test hold up or break any of them.

use std::fmt;
use std::sync::Arc;

use async_trait::async_trait;
use futures::channel::oneshot;
use futures::future::BoxFuture;
use futures::stream::{self, BoxStream};
use futures::{FutureExt, StreamExt, TryFutureExt, TryStreamExt};
use object_store::path::Path;
use object_store::{
    CopyOptions, Error, GetOptions, GetResult, ListResult, MultipartUpload, ObjectMeta, ObjectStore, ObjectStoreExt,
    PutMode, PutMultipartOptions, PutOptions, PutPayload, PutResult, Result, UploadPart,
};
use parking_lot::Mutex;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    Get,
    List,
    Put,
    /// A put that fails if the file exists.
    Create,
    Delete,
    /// A part of a multipart upload.
    Part,
    Abort,
}

#[derive(Debug, Clone)]
pub struct Request {
    pub kind: Kind,
    pub path: String,
}

impl Request {
    pub fn is(&self, kind: Kind, part_of_path: &str) -> bool {
        self.kind == kind && self.path.contains(part_of_path)
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Fault {
    None,
    Fail,
    /// The request takes effect, and the caller gets an error.
    LoseReply,
    /// The request takes effect, and the client's own retry finds the file there.
    CollideWithRetry,
    Unsupported,
    /// A put overwrites a file that it was told only to create.
    IgnoreCondition,
    /// A put is refused as if the file were there, as S3 does while an earlier try is in flight.
    Conflict,
}

type Hook = Arc<dyn Fn(&Request) -> BoxFuture<'static, Fault> + Send + Sync>;

#[derive(Clone)]
pub struct TestStore {
    inner: Arc<dyn ObjectStore>,
    requests: Arc<Mutex<Vec<Request>>>,
    hook: Arc<Mutex<Option<Hook>>>,
    state: Arc<Mutex<State>>,
}

#[derive(Default)]
struct State {
    clock_is_stopped: bool,
    lists_in_order: bool,
    traffic: Traffic,
}

#[derive(Debug, Default)]
pub struct Traffic {
    pub bytes_read: u64,
    pub objects_listed: usize,
}

impl TestStore {
    pub fn new(inner: Arc<dyn ObjectStore>) -> Self {
        Self { inner, requests: Arc::default(), hook: Arc::default(), state: Arc::default() }
    }

    /// Gives every file one modification time, as S3 does to those of one second.
    pub fn stop_the_clock(&self) {
        self.state.lock().clock_is_stopped = true;
    }

    pub fn list_in_order(&self) {
        self.state.lock().lists_in_order = true;
    }

    fn as_shown(&self, meta: ObjectMeta) -> ObjectMeta {
        match self.state.lock().clock_is_stopped {
            true => ObjectMeta { last_modified: Default::default(), ..meta },
            false => meta,
        }
    }

    pub fn take_requests(&self) -> Vec<Request> {
        std::mem::take(&mut self.requests.lock())
    }

    pub fn take_traffic(&self) -> Traffic {
        std::mem::take(&mut self.state.lock().traffic)
    }

    /// Each request first waits for `hook`, which decides its fate.
    pub fn intercept(&self, hook: impl Fn(&Request) -> BoxFuture<'static, Fault> + Send + Sync + 'static) {
        *self.hook.lock() = Some(Arc::new(hook));
    }

    pub fn break_when(&self, fault: Fault, applies: impl Fn(&Request) -> bool + Send + Sync + 'static) {
        self.intercept(move |request| std::future::ready(if applies(request) { fault } else { Fault::None }).boxed());
    }

    pub fn mend(&self) {
        *self.hook.lock() = None;
    }

    /// Runs `work` up to its first request of this kind and path, then all of `meanwhile`, then the rest.
    pub async fn interleave<T>(
        &self,
        work: impl Future<Output = T>,
        at: (Kind, &'static str),
        meanwhile: impl Future,
    ) -> T {
        let ((reach, reached), (release, released)) = (oneshot::channel(), oneshot::channel::<()>());
        let gate = Mutex::new(Some((reach, released)));
        self.intercept(move |request| {
            let gate = gate.lock().take_if(|_| request.is(at.0, at.1));
            async move {
                if let Some((reach, released)) = gate {
                    reach.send(()).unwrap();
                    released.await.unwrap();
                }
                Fault::None
            }
            .boxed()
        });
        let work = async {
            let outcome = work.await;
            self.mend();
            outcome
        };
        let meanwhile = async {
            reached.await.expect("the work never made the request");
            meanwhile.await;
            release.send(()).unwrap();
        };
        futures::join!(work, meanwhile).0
    }

    async fn send<T>(&self, kind: Kind, path: Option<&Path>, perform: impl Future<Output = Result<T>>) -> Result<T> {
        let request = Request { kind, path: path.map(Path::to_string).unwrap_or_default() };
        let hook = self.hook.lock().clone();
        let fault = match hook {
            Some(hook) => hook(&request).await,
            None => Fault::None,
        };
        let (path, source) = (request.path.clone(), "an injected fault".into());
        self.requests.lock().push(request);
        match fault {
            Fault::None => perform.await,
            Fault::IgnoreCondition => {
                let _ = self.inner.delete(&path.as_str().into()).await;
                perform.await
            }
            Fault::Conflict => Err(Error::AlreadyExists { path, source }),
            Fault::Fail => Err(Error::Generic { store: "test", source }),
            Fault::Unsupported => Err(Error::NotSupported { source }),
            Fault::CollideWithRetry if kind == Kind::Create => {
                perform.await.and(Err(Error::AlreadyExists { path, source }))
            }
            Fault::LoseReply | Fault::CollideWithRetry => {
                perform.await.and(Err(Error::Generic { store: "test", source }))
            }
        }
    }
}

/// It passes for the store that it wraps, as a wrapper may.
impl fmt::Debug for TestStore {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        fmt::Debug::fmt(&self.inner, f)
    }
}

impl fmt::Display for TestStore {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        fmt::Display::fmt(&self.inner, f)
    }
}

#[derive(Debug)]
struct Upload {
    inner: Box<dyn MultipartUpload>,
    store: TestStore,
    path: Path,
}

#[async_trait]
impl MultipartUpload for Upload {
    fn put_part(&mut self, data: PutPayload) -> UploadPart {
        let (store, path, part) = (self.store.clone(), self.path.clone(), self.inner.put_part(data));
        async move { store.send(Kind::Part, Some(&path), part).await }.boxed()
    }

    async fn complete(&mut self) -> Result<PutResult> {
        self.inner.complete().await
    }

    async fn abort(&mut self) -> Result<()> {
        self.store.send(Kind::Abort, Some(&self.path), self.inner.abort()).await
    }
}

#[async_trait]
impl ObjectStore for TestStore {
    async fn put_opts(&self, path: &Path, payload: PutPayload, options: PutOptions) -> Result<PutResult> {
        let kind = if options.mode == PutMode::Create { Kind::Create } else { Kind::Put };
        self.send(kind, Some(path), self.inner.put_opts(path, payload, options)).await
    }

    async fn put_multipart_opts(&self, path: &Path, options: PutMultipartOptions) -> Result<Box<dyn MultipartUpload>> {
        let inner = self.send(Kind::Put, Some(path), self.inner.put_multipart_opts(path, options)).await?;
        Ok(Box::new(Upload { inner, store: self.clone(), path: path.clone() }))
    }

    async fn get_opts(&self, path: &Path, options: GetOptions) -> Result<GetResult> {
        let reply = self.send(Kind::Get, Some(path), self.inner.get_opts(path, options)).await?;
        self.state.lock().traffic.bytes_read += reply.range.end - reply.range.start;
        Ok(GetResult { meta: self.as_shown(reply.meta), ..reply })
    }

    fn delete_stream(&self, paths: BoxStream<'static, Result<Path>>) -> BoxStream<'static, Result<Path>> {
        let this = self.clone();
        let delete = move |path: Result<Path>| {
            let this = this.clone();
            async move {
                let path = path?;
                this.send(Kind::Delete, Some(&path), this.inner.delete(&path)).await.map(|()| path)
            }
        };
        paths.then(delete).boxed()
    }

    fn list(&self, prefix: Option<&Path>) -> BoxStream<'static, Result<ObjectMeta>> {
        self.list_with_offset(prefix, &Path::default())
    }

    fn list_with_offset(&self, prefix: Option<&Path>, offset: &Path) -> BoxStream<'static, Result<ObjectMeta>> {
        let (this, prefix, offset) = (self.clone(), prefix.cloned(), offset.clone());
        let listed = async move {
            let files = || this.inner.list_with_offset(prefix.as_ref(), &offset).map_ok(|meta| this.as_shown(meta));
            let mut all =
                this.send(Kind::List, prefix.as_ref(), async { Ok(files().collect::<Vec<_>>().await) }).await?;
            // Not every store promises an order.
            if !this.state.lock().lists_in_order {
                all.reverse();
            }
            Ok(stream::iter(all).inspect(move |_| this.state.lock().traffic.objects_listed += 1))
        };
        listed.try_flatten_stream().boxed()
    }

    async fn list_with_delimiter(&self, prefix: Option<&Path>) -> Result<ListResult> {
        let mut listed = self.send(Kind::List, prefix, self.inner.list_with_delimiter(prefix)).await?;
        listed.objects = listed.objects.into_iter().rev().map(|meta| self.as_shown(meta)).collect();
        self.state.lock().traffic.objects_listed += listed.objects.len();
        Ok(listed)
    }

    async fn copy_opts(&self, from: &Path, to: &Path, options: CopyOptions) -> Result<()> {
        self.send(Kind::Put, Some(to), self.inner.copy_opts(from, to, options)).await
    }
}
